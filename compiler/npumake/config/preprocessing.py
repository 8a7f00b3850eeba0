"""The preprocessing steps: one class for each, with its keys and its geometry.

A key that was not written is None, so a step is saved exactly as it was declared. Loading a manifest must not import
NumPy, so the arithmetic on pixels is in `data.photos`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, TypeVar

from npumake.errors import NpumakeError

MAX_PIXELS = 16384**2

Size = tuple[int, int]
"""Height and width."""
StepData = Mapping[str, Any]
"""A step as manifests and packages spell it."""
PerChannel = float | list[float]


@dataclass(frozen=True)
class Move:
    """The geometry of one step: the picture is scaled, and laid on a canvas."""

    scaled: Size
    canvas: Size
    corner: tuple[int, int] = (0, 0)
    """The picture's top and left on the canvas. They are negative in a crop."""


@dataclass(frozen=True)
class PreprocessingStep:
    op: ClassVar[str]
    crops_or_pads: ClassVar[bool] = False

    def move(self, size: Size) -> Move:
        """Return where the step puts a picture of this size."""
        return Move(size, size)

    def to_data(self) -> dict[str, Any]:
        return {"op": self.op} | {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class ResizeStep(PreprocessingStep):
    """Stretches a picture to `height` and `width`, or scales its shorter side to `size`."""

    op = "resize"
    size: int | None = None
    height: int | None = None
    width: int | None = None
    interpolation: str | None = None

    def move(self, size: Size) -> Move:
        if self.size is None:
            assert self.height and self.width, "the schema asks for one or the other"
            return Move((self.height, self.width), (self.height, self.width))
        scaled = size[0] * self.size // min(size), size[1] * self.size // min(size)
        if scaled[0] * scaled[1] > MAX_PIXELS:
            raise NpumakeError(f"would be {scaled[0]} high and {scaled[1]} wide once resized\n  replace or remove it")
        return Move(scaled, scaled)


@dataclass(frozen=True)
class CropStep(PreprocessingStep):
    """Keeps the centre of a picture."""

    op, crops_or_pads = "crop", True
    height: int
    width: int

    def move(self, size: Size) -> Move:
        height, width = size
        if height < self.height or width < self.width:
            raise NpumakeError(
                f"is {height} high and {width} wide, too small for the crop to {self.height} by {self.width}\n"
                "  put a resize step before the crop"
            )
        return Move(
            size, (self.height, self.width), (round((self.height - height) / 2), round((self.width - width) / 2))
        )


@dataclass(frozen=True)
class LetterboxStep(PreprocessingStep):
    """Scales a picture to fit `height` and `width` with its aspect ratio kept, and pads the rest."""

    op, crops_or_pads = "letterbox", True
    height: int
    width: int
    pad_value: int | None = None
    align: str | None = None
    interpolation: str | None = None
    """Settings always name one. It is None only in a version 1 package, which used Pillow's bilinear filter."""

    def move(self, size: Size) -> Move:
        (height, width), canvas = size, (self.height, self.width)
        if self.interpolation == "darknet":  # Its letterbox rounds the sizes down.
            high, wide = min(self.height, height * self.width // width), min(self.width, width * self.height // height)
        else:
            ratio = min(self.height / height, self.width / width)
            high, wide = round(height * ratio), round(width * ratio)
        scaled = max(high, 1), max(wide, 1)
        if self.align == "top_left":
            return Move(scaled, canvas)
        return Move(scaled, canvas, ((self.height - scaled[0]) // 2, (self.width - scaled[1]) // 2))


@dataclass(frozen=True)
class ColorStep(PreprocessingStep):
    """Converts RGB to the model's channels: rgb, bgr or gray."""

    op = "color"
    order: str


@dataclass(frozen=True)
class NormalizeStep(PreprocessingStep):
    """Computes (pixel / divide - mean) / std."""

    op = "normalize"
    divide: float | None = None
    mean: PerChannel | None = None
    std: PerChannel | None = None
    fuse: bool | list[str] | None = None
    """The inputs for which the package does this step itself, and so takes uint8 pixels. True stands for all."""

    @property
    def constants(self) -> tuple[float, PerChannel, PerChannel]:
        """`divide`, `mean` and `std`, with their defaults filled in."""
        return self.divide or 1, self.mean or 0, self.std or 1


@dataclass(frozen=True)
class TokenizeStep(PreprocessingStep):
    """Turns a sentence, or a pair of them, into a model's token inputs."""

    op = "tokenize"
    column: str | list[str] | None = None
    name: str | None = None
    """The tokenizer's file name or hub address. Steps go into the package, so they hold no local path."""

    @property
    def columns(self) -> list[str]:
        return [self.column] if isinstance(self.column, str) else self.column or []


@dataclass(frozen=True)
class AudioStep(PreprocessingStep):
    """Turns a clip into a speech model's input, a window of `samples` at a time. It comes with the model."""

    op = "audio"
    extractor: dict[str, Any]
    """The config of a Transformers feature extractor, with its class and its sampling rate."""
    samples: int
    repeats: bool | None = None
    """Whether a short clip is repeated to fill its window. Otherwise the extractor pads it."""


_BY_OP = {kind.op: kind for kind in PreprocessingStep.__subclasses__()}
_Kind = TypeVar("_Kind", bound=PreprocessingStep)


def steps_from_data(steps: Iterable[StepData]) -> list[PreprocessingStep]:
    return [_BY_OP[step["op"]](**{key: step[key] for key in step if key != "op"}) for step in steps]


def steps_to_data(steps: Iterable[PreprocessingStep]) -> list[dict[str, Any]]:
    return [step.to_data() for step in steps]


def steps_of_kind(kind: type[_Kind], steps: Iterable[PreprocessingStep]) -> list[_Kind]:
    return [step for step in steps if isinstance(step, kind)]


def fused_step(steps: Iterable[PreprocessingStep]) -> NormalizeStep | None:
    """Return the normalize step that the package is to do itself, if there is one."""
    return next((step for step in steps_of_kind(NormalizeStep, steps) if step.fuse), None)
