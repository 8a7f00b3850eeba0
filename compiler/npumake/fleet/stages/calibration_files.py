"""Reads back what the stages that a model's targets share have learnt from the calibration samples."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from npumake.quantize.calibrate.statistics import Statistics, load_statistics


def load_calibration(files: Mapping[str, Path]) -> Statistics:
    """The statistics, with the sensitivity where that stage is among `files`, which are by stage."""
    statistics = load_statistics(files["stats"])
    if "sensitivity" not in files:
        return statistics
    from npumake.quantize.per_tensor.sensitivity import load_sensitivity

    return replace(statistics, sensitivity=load_sensitivity(files["sensitivity"]))
