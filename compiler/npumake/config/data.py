"""Which samples are used, and how a package is scored on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Data:
    """Folders, files and lists of samples, of which the first `limit` are used."""

    sources: tuple[Path, ...]
    limit: int | None = None


@dataclass(frozen=True)
class Evaluation:
    data: Data
    held_out: bool = False
    """Whether `data` is the calibration's, of which only the last tenth is for evaluation."""
    metric: str | None = None
    labels: Path | None = None

    @classmethod
    def from_data(cls, data: Data, options: Mapping[str, Any]) -> "Evaluation":
        return cls(data, **{**options, "labels": options["labels"] and Path(options["labels"])})
