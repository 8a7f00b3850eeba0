"""One pass over a tensor that gives each channel's extremes, sum and sum of squares. numba compiles it.

Extremes are found among integers that are ordered as the floats are, since those loops vectorize and keep a NaN.
"""

from typing import Any

import numba
import numpy as np

from npumake.addresses import INNER_FUNCTION, array_at
from npumake.numerics import Array

_LOWEST, _HIGHEST = np.int32(-(1 << 31)), np.int32((1 << 31) - 1)
SQUARABLE = 1e12
"""Up to here, sums of squares stay within float32."""


def _ordered(bits: Any) -> Any:
    """Turns a float's bits into an integer with the float's order, and such an integer back."""
    return np.int32(bits ^ ((bits >> 31) & _HIGHEST))


def _along_rows(bits: Array, values: Array, channels: int, after: int, extremes: Any, moments: Any) -> None:
    for row in range(len(values) // after):
        some_bits, some = bits[row * after : (row + 1) * after], values[row * after : (row + 1) * after]
        high, low, total, squares = _LOWEST, _HIGHEST, np.float32(0), np.float32(0)
        for n in range(len(some)):
            key = ordered(some_bits[n])
            high, low = max(high, key), min(low, key)
            total += some[n]
            squares += some[n] * some[n]
        c = row % channels
        extremes[0][c], extremes[1][c] = max(extremes[0][c], high), min(extremes[1][c], low)
        moments[0][c] += total
        moments[1][c] += squares


def _across_rows(bits: Array, values: Array, channels: int, extremes: Any, moments: Any) -> None:
    """For channels that come last."""
    (highs, lows), (totals, squares) = extremes, moments
    for row in range(len(values) // channels):
        some_bits, some = bits[row * channels : (row + 1) * channels], values[row * channels : (row + 1) * channels]
        for c in range(len(some)):
            highs[c], lows[c] = max(highs[c], ordered(some_bits[c])), min(lows[c], ordered(some_bits[c]))
        for c in range(len(some)):
            totals[c] += some[c]
            squares[c] += some[c] * some[c]


ordered = numba.njit(inline="always")(_ordered)
along_rows = numba.njit(fastmath={"reassoc", "nsz"}, **INNER_FUNCTION)(_along_rows)
across_rows = numba.njit(**INNER_FUNCTION)(_across_rows)


def reduce(tensor: int, before: int, channels: int, after: int, results: int, stride: int) -> int:
    """Reduce float32 [before, channel, after] into four rows, `stride` bytes apart: highs, lows, sums and squares.

    Return 1 if a value is not finite or is too large to square, and otherwise 0.
    """
    size = before * channels * after
    extremes = array_at(results, channels, np.int32), array_at(results + stride, channels, np.int32)
    moments = array_at(results + 2 * stride, channels, np.float32), array_at(results + 3 * stride, channels, np.float32)
    for c in range(channels):
        extremes[0][c], extremes[1][c], moments[0][c], moments[1][c] = _LOWEST, _HIGHEST, 0, 0
    bits, values = array_at(tensor, size, np.int32), array_at(tensor, size, np.float32)
    if after == 1:
        across_rows(bits, values, channels, extremes, moments)
    else:
        along_rows(bits, values, channels, after, extremes, moments)
    is_wild = False
    for side in range(2):
        peaks = array_at(results + side * stride, channels, np.float32)
        for c in range(channels):
            extremes[side][c] = ordered(extremes[side][c])
            is_wild |= not abs(peaks[c]) <= SQUARABLE
    return int(is_wild)
