"""The sums over a tensor and its gradient from which each channel's `Gains` follow. numba compiles them."""

from typing import Any

import numba
import numpy as np

from npumake.addresses import INNER_FUNCTION, array_at
from npumake.numerics import Array

COARSE_STEPS, FINE_STEPS = np.float32(23.3), np.float32(59.7)
"""From 0 to a channel's peak in one sample, on grids that it might get beside larger channels and samples."""
_MAGNITUDE = np.int32((1 << 31) - 1)
_TINY = np.float32(1e-30)


def _rounding_error(steps: Any) -> Any:
    return np.rint(steps) - steps


def _add_row(values: Array, gradient: Array, peak: np.float32, sums: Any, channel: int) -> None:
    to_coarse, to_fine = COARSE_STEPS / peak, FINE_STEPS / peak
    squares = total = coarse = fine = np.float32(0)
    for n in range(len(values)):
        squares += gradient[n] * gradient[n]
        total += gradient[n]
        coarse += gradient[n] * rounding_error(values[n] * to_coarse)
        fine += gradient[n] * rounding_error(values[n] * to_fine)
    sums[0][channel] += squares
    sums[1][channel] += total
    sums[2][channel] += coarse
    sums[3][channel] += fine


def _along_rows(bits: Array, values: Array, gradient: Array, after: int, peaks: Any, sums: Any) -> None:
    (largest, magnitudes), channels = peaks, len(peaks[0])
    for row in range(len(values) // after):
        some, most = bits[row * after : (row + 1) * after], largest[row % channels]
        for n in range(len(some)):
            most = max(most, np.int32(some[n] & _MAGNITUDE))  # Magnitudes are ordered as their bits are.
        largest[row % channels] = most
    for row in range(len(values) // after):
        start, c = row * after, row % channels
        add_row(values[start : start + after], gradient[start : start + after], magnitudes[c] + _TINY, sums, c)


def _across_rows(bits: Array, values: Array, gradient: Array, peaks: Any, sums: Any) -> None:
    """Find the peaks and sums of a tensor whose channels come last."""
    (largest, magnitudes), channels, (squares, total, coarse, fine) = peaks, len(peaks[0]), sums
    for start in range(0, len(values), channels):
        some_bits = bits[start : start + channels]
        for c in range(channels):
            largest[c] = max(largest[c], np.int32(some_bits[c] & _MAGNITUDE))
    for start in range(0, len(values), channels):
        some, slopes = values[start : start + channels], gradient[start : start + channels]
        for c in range(channels):
            squares[c] += slopes[c] * slopes[c]
            total[c] += slopes[c]
        for c in range(channels):
            coarse[c] += slopes[c] * rounding_error(some[c] * (COARSE_STEPS / (magnitudes[c] + _TINY)))
        for c in range(channels):
            fine[c] += slopes[c] * rounding_error(some[c] * (FINE_STEPS / (magnitudes[c] + _TINY)))


_OPTIONS = INNER_FUNCTION | {"error_model": "numpy"}
rounding_error = numba.njit(inline="always")(_rounding_error)
add_row = numba.njit(fastmath={"reassoc", "nsz"}, **_OPTIONS)(_add_row)
along_rows, across_rows = (numba.njit(**_OPTIONS)(each) for each in (_along_rows, _across_rows))


def gain_sums(tensor: int, gradient: int, before: int, channels: int, after: int, peaks: int, results: int) -> int:
    """Reduce float32 [before, channel, after] values and gradients. `peaks` and `results` must start as zeros.

    `peaks` gets each channel's largest magnitude. `results` is [4, channel], and gets the sums of the gradient's
    squares, of the gradient, and of its products with the errors of rounding to the coarse and to the fine grid.
    """
    size = before * channels * after
    if not size:
        return 0
    bits, values = array_at(tensor, size, np.int32), array_at(tensor, size, np.float32)
    both = array_at(peaks, channels, np.int32), array_at(peaks, channels, np.float32)
    flat = array_at(results, 4 * channels, np.float32)
    sums = flat[:channels], flat[channels : 2 * channels], flat[2 * channels : 3 * channels], flat[3 * channels :]
    if after == 1:
        across_rows(bits, values, array_at(gradient, size, np.float32), both, sums)
    else:
        along_rows(bits, values, array_at(gradient, size, np.float32), after, both, sums)
    return 0
