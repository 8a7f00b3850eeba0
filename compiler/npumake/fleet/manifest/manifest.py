"""A manifest: one model, its targets, its data and its gates."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from npumake.config.data import Data, Evaluation
from npumake.config.settings import Settings
from npumake.config.target import Target
from npumake.fleet.manifest.model_source import ModelSource
from npumake.fleet.manifest.vendor import Vendor


@dataclass(frozen=True)
class Manifest:
    name: str
    file: Path
    tags: tuple[str, ...]
    source: ModelSource
    plugins: tuple[Path, ...]
    targets: tuple[Target, ...]
    settings: Settings
    """The preset's keys, under those of `compile`."""
    calibration: Data | None
    evaluation: Evaluation | None
    gates: Mapping[str, float]
    calibration_labels: Path | None
    export: str | None
    vendor: Vendor | None
    origins: Mapping[str, str]
    """The file that gave each setting and source."""
