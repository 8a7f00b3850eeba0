"""What calibration saw of each tensor, and the stats.npz file that holds it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npumake.lowering.network.pixels import Pixels
from npumake.numerics import Array
from npumake.partition.workload import NodeWork
from npumake.quantize.calibrate.archive import load_archive, save_archive

VERSION = 1
PEAKS = 8


@dataclass(frozen=True)
class Observed:
    """The statistics of one tensor. The arrays have an entry for each channel, which is a position along `axis`."""

    axis: int
    positions: int
    """The elements of one channel in one sample."""
    highs: Array
    """[peak, channel]: the samples' largest values, the largest first."""
    lows: Array
    mean: Array
    power: Array
    """The mean square."""
    bins: Array
    """The top 16 bits of the float32 values that a subsample met."""
    counts: Array

    def distribution(self) -> tuple[Array, Array]:
        """The values that the subsample met, each to 3 digits, and their shares."""
        middles = np.where(self.bins & 0x7FFF, self.bins.astype(np.uint32) << 16 | 0x8000, 0).astype(np.uint32)
        values = np.clip(middles.view(np.float32), self.lows.min(), self.highs.max())
        return values.astype(np.float64), self.counts / self.counts.sum()

    def percentiles(self, per_cent: float) -> tuple[float, float]:
        """The range that leaves out 100 - `per_cent` of the values at each end."""
        outer_edges = (self.bins.astype(np.uint32) << 16 | 0xFFFF).view(np.float32)
        order = np.argsort(outer_edges)
        below = np.cumsum(self.counts[order])
        spare = self.counts.sum() * (1 - per_cent / 100)
        if spare < 1:  # The subsample is too small to tell the percentile from the extreme.
            return float(self.lows.min()), float(self.highs.max())
        low, high = outer_edges[order][np.searchsorted(below, [spare, below[-1] - spare])]
        return float(low), float(high)


class Gains(NamedTuple):
    """By channel of one tensor: the share of the outputs' power that an error of 1 in each of its values adds."""

    independent: Array
    """Where the errors have nothing to do with each other."""
    alike: Array
    """Where they are the same all over the channel."""
    rounding: Array
    """Where they come from rounding. Values that crowd within a step are rounded alike, and their errors add up."""

    @classmethod
    def of(cls, gain: Array) -> "Gains":
        """Gains that are the same whatever the errors are like."""
        return cls(gain, gain, gain)


Sensitivity = Mapping[str, Gains]


@dataclass(frozen=True)
class Statistics:
    tensors: Mapping[str, Observed]
    samples: int
    """0 where the ranges follow from an already quantized model's own scales."""
    digest: str
    """Of the prepared samples."""
    pixels: Mapping[str, Pixels] = field(default_factory=dict)
    """The inputs that the preprocessing makes from bytes, in a step that is to be fused."""
    work: Mapping[str, NodeWork] = field(default_factory=dict)
    """By name, the mean work of the nodes whose static shapes do not give it."""
    sensitivity: Sensitivity | None = None
    """What the per-tensor quantizer needs besides. It has a stage and a file of its own."""


_ARRAYS = ("highs", "lows", "mean", "power", "bins", "counts")


def save_statistics(statistics: Statistics, path: Path) -> None:
    """Writes stats.npz, with one array over all tensors for each field, since zip members are slow to open."""
    seen = statistics.tensors
    index = [[name, each.axis, each.positions, len(each.mean), len(each.bins)] for name, each in seen.items()]
    header = {"samples": statistics.samples, "digest": statistics.digest, "tensors": index}
    header["pixels"] = {name: asdict(each) for name, each in statistics.pixels.items()}
    header["work"] = statistics.work
    arrays = {
        name: np.concatenate([getattr(each, name) for each in seen.values()] or [[]], axis=-1) for name in _ARRAYS
    }
    save_archive(path, VERSION, header, arrays)


def load_statistics(path: Path) -> Statistics:
    header, arrays = load_archive(path, VERSION, "statistics")
    tensors, channel, bin_ = {}, 0, 0
    for name, axis, positions, channels, bins in header["tensors"]:
        per_channel = [arrays[key][..., channel : channel + channels] for key in _ARRAYS[:4]]
        per_bin = [arrays[key][bin_ : bin_ + bins] for key in _ARRAYS[4:]]
        tensors[name] = Observed(axis, positions, *per_channel, *per_bin)
        channel, bin_ = channel + channels, bin_ + bins
    pixels = {name: Pixels(**each) for name, each in header.get("pixels", {}).items()}
    work = {name: NodeWork(*each) for name, each in header.get("work", {}).items()}
    return Statistics(tensors, header["samples"], header["digest"], pixels, work)
