"""Which samples are used, and how a package is scored on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from npumake.config.resources import modules_in
from npumake.errors import ConfigError, suggestion

CHECKED_SAMPLES = 4
PERPLEXITY, WER = "perplexity", "wer"
"""The metrics for which lower is better."""
BY_TASK = "auto"
"""Stands for the usual metric of the model's task, which its outputs tell."""


def metric_names() -> list[str]:
    return [*modules_in("evaluate/metrics"), PERPLEXITY, BY_TASK]


def decoder_families() -> list[str]:
    return modules_in("evaluate/decoders")


@dataclass(frozen=True)
class Data:
    """Folders, files and lists of samples, of which a representative `limit` are used."""

    sources: tuple[Path, ...]
    limit: int | None = None

    def for_check(self, are_passages: bool) -> "Data":
        """The few of these samples on which a package is checked. One passage holds hundreds of predictions."""
        return Data(self.sources, 1 if are_passages else min(self.limit or CHECKED_SAMPLES, CHECKED_SAMPLES))


@dataclass(frozen=True)
class Function:
    """A function in a user's Python file."""

    file: Path
    name: str

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @classmethod
    def parse(cls, written: str) -> "Function":
        file, _, name = written.rpartition(":")
        return cls(Path(file), name)


class ObjectKind(StrEnum):
    """What a detector gives for each object. Each value is a suffix of a decoder's name, as in yolov8-seg."""

    BOXES = "detect"
    MASKS = "seg"
    POSES = "pose"
    ORIENTED = "obb"


@dataclass(frozen=True)
class DecoderSetting:
    """What a user says of a detector's head. What is None is worked out from the model."""

    family: str | None = None
    kind: ObjectKind | None = None
    min_score: float = 0.01
    max_overlap: float = 0.65
    anchors: tuple[tuple[float, ...], ...] | None = None
    """For each stride, the widths and heights in turn."""
    keypoints: int | None = None
    """Of a pose. A raw head does not show whether 12 channels are 4 points with visibility or 6 without."""

    @classmethod
    def parse(
        cls, name: str | None = None, anchors: Sequence[Sequence[float]] | None = None, **thresholds: Any
    ) -> "DecoderSetting":
        """Read the keys of `evaluation.decoder`."""
        held = None if anchors is None else tuple(map(tuple, anchors))
        if name is None:
            return cls(anchors=held, **thresholds)
        family, _, suffix = name.lower().replace("_", "-").partition("-")
        if family not in decoder_families():
            raise ConfigError(f'"{name}" is not a decoder\n  {suggestion(family, decoder_families())}')
        if suffix and suffix not in [*ObjectKind]:
            raise ConfigError(f'"{name}" has an unknown suffix\n  {suggestion(suffix, ObjectKind)}')
        return cls(family, ObjectKind(suffix) if suffix else None, anchors=held, **thresholds)


@dataclass(frozen=True)
class Evaluation:
    data: Data
    held_out: bool = False
    """Whether `data` is the calibration's, of which only the held-out tenth is for evaluation."""
    metric: str | Function | None = None
    labels: Path | None = None
    postprocess: Function | None = None
    decoder: DecoderSetting | None = None
    classes: Path | None = None
    """A file that gives the model's class for each name."""
    part: slice = field(default_factory=lambda: slice(None))
    """Which of these samples are used, counted in the order in which they were chosen."""
    picked: tuple[int, ...] | None = None
    """If set, only these of that part are used: positions in the order of their files, the most wanted first."""
