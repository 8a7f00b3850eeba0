"""Compile settings: a manifest's `compile` section, a `--compile-config` file and a preset share these keys."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import Field, asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from npumake.config.document import Document, KeyPath, Location, merged, read_document
from npumake.config.named import find
from npumake.config.preprocessing import (
    PreprocessingStep,
    StepData,
    TokenizeStep,
    fused_step,
    steps_from_data,
    steps_of_kind,
)
from npumake.config.schema import validate
from npumake.errors import CompilerError, ConfigError, suggestion
from npumake.hub import PREFIX, HubFile

DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


@dataclass(frozen=True)
class InputSetting:
    """What the user fixes about one input of the source model."""

    shape: list[int] | None = None
    value: Any = None
    dtype: str | None = None
    """For a source that does not say, as PyTorch's do not."""
    fed_from: str | None = None
    """For a streaming model's state: the output whose last value it takes. A manifest calls this `from`."""


def input_settings(
    shapes: Mapping[str, Sequence[int]], values: Mapping[str, Any], dtypes: Mapping[str, str], fed: Mapping[str, str]
) -> dict[str, InputSetting]:
    if wrong := [(name, dtype) for name, dtype in dtypes.items() if dtype not in DTYPES]:
        problems = (
            f'input "{name}": unknown dtype "{dtype}"\n  {suggestion(str(dtype), DTYPES)}' for name, dtype in wrong
        )
        raise ConfigError("\n".join(problems))
    return {
        name: InputSetting(
            list(shapes[name]) if name in shapes else None, values.get(name), dtypes.get(name), fed.get(name)
        )
        for name in {**shapes, **values, **dtypes, **fed}
    }


@dataclass(frozen=True)
class Quantization:
    range: str = "mse"
    percentile: float = 99.99
    channel_scales: bool = True
    profile: str = "npumake"
    effort: str = "default"
    weight_bits: int = 8
    mixed_precision: bool = True
    overrides: list[Mapping[str, Any]] = field(default_factory=list)
    budget: Mapping[str, float] = field(default_factory=dict)
    group_size: int = 64
    cache_bits: int = 8
    """These two are for language models alone."""

    def __post_init__(self) -> None:
        if self.percentile != Quantization.percentile and self.range != "percentile":
            raise ConfigError(
                f"quantization.percentile: has no effect with range: {self.range}\n  set  range: percentile"
            )

    @property
    def needs_tuning(self) -> bool:
        """Whether the samples are needed again, after the statistics."""
        return self.effort == "high" or bool(self.budget)


def _setting(default: object, *read_by: str) -> Any:
    """Declare a setting, and the stages that read it. It is in the keys of those, and no other stage is given it."""
    return field(default_factory=lambda: deepcopy(default), metadata={"read_by": read_by})


class _Section:
    """A dataclass whose fields are declared with `_setting`. A stage gets a copy that lacks those it does not read."""

    def for_stage(self, stage: str) -> Self:
        given = object.__new__(type(self))
        for name, value in vars(self).items():
            if stage in self.__dataclass_fields__[name].metadata["read_by"]:
                vars(given)[name] = value.for_stage(stage) if isinstance(value, _Section) else value
        return given

    def replaced(self, **changes: object) -> Self:
        """A copy with some settings changed. `dataclasses.replace` would read every setting."""
        vars(changed := copy(self)).update(changes)
        return changed

    def to_data(self) -> dict[str, Any]:
        """The settings that it has, as JSON values."""
        return {name: _to_data(value) for name, value in vars(self).items()}

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    else:

        def __getattr__(self, name: str) -> NoReturn:
            if name not in self.__dataclass_fields__:
                raise AttributeError(name)
            raise CompilerError(f"a stage read the setting {name}, which config/settings.py does not declare for it")


def _to_data(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_to_data, value)]
    if hasattr(value, "to_data"):
        return value.to_data()
    return asdict(value) if isinstance(value, Quantization | Llm) else value


_PLACING = ("mblt", "vendor")
_CALIBRATING = ("stats", "sensitivity")
_SAMPLING = (*_CALIBRATING, "tune", "vendor", "measure", "check", "eval")


@dataclass(frozen=True)
class Body(_Section):
    """Limits on what goes to the NPU."""

    inputs: list[str] = _setting([], *_PLACING, *_CALIBRATING)
    outputs: list[str] = _setting([], *_PLACING, *_CALIBRATING)
    float_decode: bool = _setting(True, *_PLACING)


@dataclass(frozen=True)
class Llm:
    """The lengths of a language model's KV cache, prefill chunk and calibration passages, in tokens."""

    cache_length: int = 1024
    prefill_chunk: int = 64
    passage_length: int = 256


@dataclass(frozen=True)
class Settings(_Section):
    cpu_offload: bool = _setting(True, *_PLACING)
    scheme: str = _setting("single", "mxq")
    body: Body = _setting(Body(), *_PLACING, *_CALIBRATING)
    preprocessing: list[PreprocessingStep] = _setting([], *_SAMPLING, "mxq")
    tokenizer: str | None = _setting(None, *_SAMPLING)
    """Where the tokenize step's file is. The step keeps only its name, since steps go into the package."""
    sample_layout: str = _setting("auto", *_SAMPLING)
    device: str = _setting("cpu", "stats")
    quantization: Quantization = _setting(Quantization(), "tune", "mxq")
    llm: Llm | None = _setting(None, "mblt", "tune", "mxq")
    """Set for a language model that is to be compiled with a KV cache."""

    def __post_init__(self) -> None:
        plain = Quantization()
        for key in ("group_size", "cache_bits") if self.llm is None else ():
            if getattr(self.quantization, key) != getattr(plain, key):
                raise ConfigError(f"quantization.{key}: is for language models\n  remove it, or use the preset llm")
        if self.llm and (self.preprocessing or self.body != Body() or not self.cpu_offload):
            raise ConfigError(
                "llm: a language model brings its own tokenizer, head and tail\n"
                "  remove preprocessing, body and cpu_offload"
            )
        for key in ("budget", "mixed_precision", "profile") if self.llm else ():
            if getattr(self.quantization, key) != getattr(plain, key):
                raise ConfigError(
                    f"quantization.{key}: a language model's activations have 16 bits, and nothing is searched\n"
                    "  remove it, and set widths with overrides and cache_bits"
                )

    @property
    def tokenizes(self) -> bool:
        return bool(steps_of_kind(TokenizeStep, self.preprocessing))

    @property
    def fuses(self) -> bool:
        """Whether the package is to take uint8 pixels."""
        return fused_step(self.preprocessing) is not None

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Settings":
        llm, quantization = data.get("llm"), data.get("quantization", {})
        bits = [each.get("weight_bits") for each in (quantization, *quantization.get("overrides", ()))]
        # Plain rounding to 4 bits ruins a language model.
        effort = {"effort": "high"} if llm is not None and 4 in bits else {}
        sections = {
            "body": Body(**data.get("body", {})),
            "quantization": Quantization(**{**effort, **quantization}),
            "llm": None if llm is None else Llm(**llm),
        }
        fields: dict[str, Any] = {**data, **sections, **_tokenizing(data)}
        fields["preprocessing"] = steps_from_data(map(_with_defaults, fields.get("preprocessing", ())))
        return cls(**fields)


def changed_settings(settings: Settings) -> dict[str, Any]:
    """The settings that differ from the defaults, as JSON values."""

    def changed(given: Mapping[str, Any], plain: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: changed(value, plain[key]) if isinstance(value, dict) and plain[key] else value
            for key, value in given.items()
            if value != plain[key]
        }

    data = changed(settings.to_data(), Settings().to_data())
    if settings.llm and Settings.from_data(data).quantization != settings.quantization:
        data["quantization"]["effort"] = settings.quantization.effort  # Its default depends on the bits.
    return data


def _with_defaults(step: StepData) -> StepData:
    """Write out a letterbox's interpolation, so that the package tells the application which one was used."""
    return {**step, "interpolation": step.get("interpolation", "opencv")} if step["op"] == "letterbox" else step


def _tokenizing(data: Mapping[str, Any]) -> dict[str, Any]:
    steps = data.get("preprocessing")
    if not (steps and steps[0]["op"] == "tokenize"):
        return {"tokenizer": None}
    step = dict(steps[0])
    if (source := step.pop("tokenizer", None)) is None:
        return {}  # It is the model's own, or these settings have been through here before.
    name = source if source.startswith(PREFIX) else Path(source).name
    return {"tokenizer": source, "preprocessing": [step | {"name": name}]}


def located(document: Document, given: Mapping[str, Any], *at: str) -> dict[str, Any]:
    """The settings found at `at`, with the tokenizer's path taken from the file that gives it."""
    steps = given.get("preprocessing", [])
    normalizing = [number for number, step in enumerate(steps) if step["op"] == "normalize"]
    if any(step.get("fuse") for step in steps) and normalizing != [len(steps) - 1]:
        what, remedy = "only a last and only normalize step can be fused", "put one normalize step at the end"
        raise ConfigError(document.problem((*at, "preprocessing", normalizing[0]), what, remedy))
    if all(step["op"] != "tokenize" for step in steps):
        return dict(given)
    if len(steps) > 1:
        raise ConfigError(document.problem((*at, "preprocessing"), "tokenize must be the only step", "remove the rest"))
    if (written := steps[0].get("tokenizer")) is None:
        return dict(given)
    source = source_at(document, (*at, "preprocessing", 0, "tokenizer"), written)
    tokenizer = str(source.absolute()) if isinstance(source, Path) else written
    return {**given, "preprocessing": [steps[0] | {"tokenizer": tokenizer}]}


def source_at(document: Document, at: KeyPath, written: str) -> Path | HubFile:
    if not written.startswith(PREFIX):
        return document.file_at(at, written)
    try:
        return HubFile.parse(written)
    except ConfigError as error:
        raise ConfigError(document.problem(at, *str(error).split("\n  ", 1))) from error


def read_settings(file: Path) -> dict[str, Any]:
    """Read a preset or a compile config. The result has only the keys that the file sets."""
    document = read_document(file)
    validate(document, "compile")
    return located(document, document.data)


def preset_and_config(preset: str | None, config: Path | Mapping[str, Any] | None) -> dict[str, Any]:
    """The keys that a preset and a config set, the config winning."""
    base = read_settings(find("preset", preset)) if preset else {}
    if isinstance(config, Path):
        return dict(merged(base, read_settings(config)))
    document = Document(dict(config or {}), {(): Location(Path("<compile_config>"), 1)})
    validate(document, "compile")
    return dict(merged(base, located(document, document.data)))
