"""The sums over a tensor and its gradient from which each channel's `Gains` follow. numba compiles them."""

import numba
import numpy as np

from npumake.addresses import array_at
from npumake.numerics import Array

COARSE_STEPS, FINE_STEPS = np.float32(23.3), np.float32(59.7)
"""From 0 to a channel's peak in one sample, on grids that it might get beside larger channels and samples."""
_MAGNITUDE = np.int32((1 << 31) - 1)


def _add_row(values: Array, gradient: Array, peak: np.float32, sums: Array) -> None:
    to_coarse, to_fine = COARSE_STEPS / peak, FINE_STEPS / peak
    squares = total = coarse = fine = np.float32(0)
    for n in range(len(values)):
        on_coarse, on_fine = values[n] * to_coarse, values[n] * to_fine
        squares += gradient[n] * gradient[n]
        total += gradient[n]
        coarse += gradient[n] * (np.rint(on_coarse) - on_coarse)
        fine += gradient[n] * (np.rint(on_fine) - on_fine)
    sums[0] += squares
    sums[1] += total
    sums[2] += coarse
    sums[3] += fine


add_row = numba.njit(fastmath={"reassoc", "nsz"}, error_model="numpy", _nrt=False)(_add_row)


def gain_sums(tensor: int, gradient: int, before: int, channels: int, after: int, peaks: int, results: int) -> int:
    """Reduce float32 [before, channel, after] values and gradients. `peaks` and `results` must start as zeros.

    `peaks` gets each channel's largest magnitude. `results` is [channel, 4], and gets the sums of the gradient's
    squares, of the gradient, and of its products with the errors of rounding to the coarse and to the fine grid.
    """
    size = before * channels * after
    bits, largest = array_at(tensor, size, np.int32), array_at(peaks, channels, np.int32)
    for row in range(before * channels):
        some, most = bits[row * after : (row + 1) * after], largest[row % channels]
        for n in range(len(some)):
            most = max(most, np.int32(some[n] & _MAGNITUDE))  # Magnitudes are ordered as their bits are.
        largest[row % channels] = most
    values, slopes = array_at(tensor, size, np.float32), array_at(gradient, size, np.float32)
    magnitudes, sums = array_at(peaks, channels, np.float32), array_at(results, 4 * channels, np.float32)
    for row in range(before * channels):
        start, c = row * after, row % channels
        peak = magnitudes[c] + np.float32(1e-30)
        add_row(values[start : start + after], slopes[start : start + after], peak, sums[4 * c : 4 * c + 4])
    return 0
