"""Reduces one sample's tensors to a few figures for each channel."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npumake.graph.model import Tensor
from npumake.machine_code import MachineCode
from npumake.numerics import Array

BINNED_PER_SAMPLE = 4096
"""About how many of a tensor's values reach the histogram."""
BINNED_PER_SEQUENCE = 16 * BINNED_PER_SAMPLE


class SampleStatistics(NamedTuple):
    """The statistics of one sample. The columns are the channels of one tensor after another."""

    peaks: Array
    """[side, channel]: the largest value, and the negative of the smallest."""
    moments: Array
    """[moment, channel]: the sum, and the sum of squares."""
    bins: list[Array]
    """By tensor: the top 16 bits of a subsample."""


class Watched(NamedTuple):
    name: str
    axis: int
    grid: tuple[int, int, int]
    """The sizes before the channel, of it, and after it."""
    channels: slice
    stride: int


class Observer:
    """Reduces the watched tensors of a sample to their statistics. It keeps no state, so any thread may use it."""

    def __init__(self, axes: Mapping[Tensor, int]) -> None:
        grids = [_grid(tensor.shape, axis) for tensor, axis in axes.items()]
        starts = list(accumulate((grid[1] for grid in grids), initial=0))
        self.channels = starts[-1]
        self.watched = [
            Watched(tensor.name, axis, grid, slice(start, start + grid[1]), _stride(tensor.size))
            for (tensor, axis), grid, start in zip(axes.items(), grids, starts, strict=False)
        ]
        self._numbers = {each.name: number for number, each in enumerate(self.watched)}

    def glance(self, parts: Iterable[Mapping[str, Array]], seed: int) -> SampleStatistics:
        """Observes one sample, whose watched tensors `parts` hold between them. `seed` chooses the subsample."""
        results = np.empty((4, self.channels), np.float32)
        peaks, first, stride = results[:2], results.ctypes.data, results.strides[0]
        bins, exact = [np.empty(0, np.uint16)] * len(self.watched), []
        for part in parts:
            for name in part.keys() & self._numbers.keys():
                each = self.watched[number := self._numbers[name]]
                grid = np.ascontiguousarray(part[name], np.float32).reshape(each.grid)
                if _reduce(grid.ctypes.data, *each.grid, first + 4 * each.channels.start, stride):
                    grid = np.where(np.isfinite(grid), grid, np.float32(0))
                    peaks[:, each.channels] = grid.max((0, 2)), grid.min((0, 2))
                    wide = grid.astype(np.float64)
                    exact.append((each.channels, np.stack([wide.sum((0, 2)), np.square(wide).sum((0, 2))])))
                bins[number] = _subsample(grid, each.stride, seed)
        moments = results[2:].astype(np.float64)
        for channels, wide in exact:
            moments[:, channels] = wide
        peaks[1] *= -1
        return SampleStatistics(peaks + np.float32(0), moments, bins)  # With no -0, equal peaks are the same bits.


def over_steps(glances: Iterable[SampleStatistics], steps: int) -> SampleStatistics:
    """Joins the steps of a sequence into one sample, with the peaks of them all and the moments of an average one."""
    if steps == 1:
        return next(iter(glances))
    peaks, moments, bins = np.array(-np.inf, np.float32), np.array(0.0), []
    for number, glance in enumerate(glances):
        peaks, moments = np.maximum(peaks, glance.peaks), moments + glance.moments
        strides = (max(len(each) * steps // BINNED_PER_SEQUENCE, 1) for each in glance.bins)
        bins.append([each[number % n :: n].copy() for each, n in zip(glance.bins, strides, strict=True)])
    return SampleStatistics(peaks, moments / steps, [np.concatenate(each) for each in zip(*bins, strict=True)])


def _reduction() -> object:
    from npumake.quantize.calibrate.reduction import reduce

    return reduce


_reduce = MachineCode("reduction", 6, [Path(__file__).with_name("reduction.py")], _reduction)


def _subsample(grid: Array, stride: int, seed: int) -> Array:
    return np.array(grid.reshape(-1).view("<u2")[1::2][seed % stride :: stride])


def _grid(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    return (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])) if shape else (1, 1, 1)


def _stride(size: int) -> int:
    """A subsampling stride that shares no factor with any axis, and so visits every channel and position alike."""
    return next(n for n in range(max(size // BINNED_PER_SAMPLE, 1), size + 2) if math.gcd(n, size) == 1)
