"""What the second pass over the samples found, and the tuning.npz file that holds it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from npumake.config.settings import Quantization
from npumake.quantize.calibrate.archive import load_archive, save_archive
from npumake.quantize.weights import Rounded

VERSION = 1


@dataclass(frozen=True)
class Tuning:
    settings: Quantization
    """With the budget's choice, if there was a budget, written out as overrides."""
    weights: tuple[Rounded, ...] = ()
    """Fitted at high effort: those of each layer that has any."""
    budget: Mapping[str, Any] | None = None
    """What was asked for and what was measured."""


def save_tuning(tuning: Tuning, path: Path) -> None:
    header = {"settings": asdict(tuning.settings), "layers": len(tuning.weights), "budget": tuning.budget}
    arrays = {f"{n}.{f.name}": getattr(each, f.name) for n, each in enumerate(tuning.weights) for f in fields(Rounded)}
    save_archive(path, VERSION, header, arrays)


def load_tuning(path: Path) -> Tuning:
    header, arrays = load_archive(path, VERSION, "tuning")
    weights = tuple(Rounded(*(arrays[f"{n}.{f.name}"] for f in fields(Rounded))) for n in range(header["layers"]))
    return Tuning(Quantization(**header["settings"]), weights, header["budget"])
