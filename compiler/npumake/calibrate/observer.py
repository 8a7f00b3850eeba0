"""Folds one tensor's values, sample by sample, into statistics of a fixed size."""

import math
from typing import NamedTuple

import numpy as np

from npumake.numerics import Array
from npumake.qir.statistics import PEAKS, Observed

BINNED_PER_SAMPLE = 4096
"""About how many of a tensor's values reach the histogram."""


class Glance(NamedTuple):
    """One sample's share."""

    high: Array
    low: Array
    total: Array
    squares: Array
    bins: Array


class Observer:
    def __init__(self, shape: tuple[int, ...], axis: int) -> None:
        self._axis = axis
        self._grid = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])) if shape else (1, 1, 1)
        size = math.prod(shape)
        # A stride that shares no factor with any axis visits every channel and position alike.
        self._stride = next(n for n in range(max(size // BINNED_PER_SAMPLE, 1), size + 2) if math.gcd(n, size) == 1)
        self._highs = self._lows = np.empty((0, self._grid[1]), np.float32)
        self._total, self._squares = np.zeros((2, self._grid[1]))
        self._bins, self._counts = np.empty(0, np.uint16), np.empty(0, np.int64)
        self._waiting: list[Glance] = []
        self._samples = 0

    def glance(self, values: Array, number: int) -> Glance:
        """Changes nothing, so any thread may call it."""
        grid = values.reshape(self._grid)
        high, low = grid.max((0, 2)), grid.min((0, 2))
        if not (np.isfinite(high).all() and np.isfinite(low).all()):
            grid = np.where(np.isfinite(grid), grid, np.float32(0))
            high, low = grid.max((0, 2)), grid.min((0, 2))
        wide = grid.astype(np.float64) if max(high.max(), -low.min()) > 1e12 else grid  # Squares would overflow.
        bins = grid.reshape(-1)[number % self._stride :: self._stride].view(np.uint32) >> 16
        return Glance(high, low, np.einsum("acb->c", wide), np.einsum("acb,acb->c", wide, wide), bins)

    def add(self, glance: Glance) -> None:
        """In the samples' order, since sums of floats depend on it."""
        self._total += glance.total
        self._squares += glance.squares
        self._samples += 1
        self._waiting.append(glance)
        if len(self._waiting) == 16:
            self._merge()

    def result(self) -> Observed:
        self._merge()
        positions = self._grid[0] * self._grid[2]
        mean, power = (total / (self._samples * positions) for total in (self._total, self._squares))
        return Observed(self._axis, positions, self._highs, self._lows, mean, power, self._bins, self._counts)

    def _merge(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._highs = np.sort(np.vstack([self._highs, *(each.high for each in waiting)]), axis=0)[::-1][:PEAKS].copy()
        self._lows = np.sort(np.vstack([self._lows, *(each.low for each in waiting)]), axis=0)[:PEAKS].copy()
        counts = np.bincount(np.concatenate([self._bins[:0], *(each.bins for each in waiting)]), minlength=1 << 16)
        counts[self._bins] += self._counts
        self._bins = np.flatnonzero(counts).astype(np.uint16)
        self._counts = counts[self._bins]
