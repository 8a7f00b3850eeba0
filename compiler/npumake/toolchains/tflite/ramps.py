"""Any function of one value, for an NPU that can be given no table: as a sum of ramps, by two 1×1 convolutions.

The first has a channel for each piece of a polyline. It rises from 0 to 1 across its piece, and saturates on both
sides. The second adds the channels up, each weighted by how far the function rises in that piece.
"""

import math
from collections.abc import Callable

import numpy as np

from npumake.numerics import Array, Window, integer_range
from npumake.quantize.per_tensor.graph import Grid, Int8Weights
from npumake.toolchains.tflite.tensors import Stored, symmetric
from npumake.toolchains.tflite.windows import convolved, mixed

MAX_PIECES = 256
PRECISION = 2**-11
"""The part of the result's range that the polyline may miss by, where that is more than half a step."""
FINE = 2**-14
"""The same for one value in each row, where more pieces cost little."""
_UNIT = {8: Grid(8, float(np.float32(1 / 255)), -128), 16: symmetric(1.0)}


def ramped(x: Stored, function: Callable[[Array], Array], grid: Grid, precision: float = PRECISION) -> Stored:
    low, high = integer_range(x.grid.bits)
    points = x.grid.reals(np.arange(low, high + 1)).astype(np.float64)
    with np.errstate(all="ignore"):
        values = np.clip(function(points), *grid.ends)
    defined = ~np.isnan(values)
    values = np.interp(points, points[defined], values[defined]) if defined.any() else np.zeros_like(points)
    tolerance = max(grid.scale / 2, float(np.ptp(values)) * precision)
    knots = _knots(values, tolerance)
    step = max(tolerance / 2, float(np.abs(np.diff(values[knots])).sum()) / (127 * MAX_PIECES))
    pieces, rises = _rises(values[knots], step)
    starts, widths = points[knots][pieces], np.diff(points[knots])[pieces]

    size = math.prod(x.shape)
    height = max(each for each in range(1, math.isqrt(size) + 1) if size % each == 0)
    single = x.reshaped((1, height, size // height, 1))
    ramps = mixed(single, 1 / widths[:, None], -starts / widths, _UNIT[x.grid.bits])
    ramps = ramps.then("RELU") if x.grid.bits == 16 else ramps
    weights = Int8Weights(rises.reshape(1, 1, 1, -1), np.array([step], np.float32), 0)
    return convolved(ramps, weights, values[:1], grid, Window()).reshaped(x.shape)


def inverted(x: Stored, least: float) -> Stored:
    """1 / x, for few values. What is nearer to 0 than `least` counts as that far from it."""
    return ramped(x, lambda each: np.copysign(1 / np.maximum(abs(each), least), each), symmetric(1 / least), FINE)


def _knots(values: Array, tolerance: float) -> list[int]:
    """Where the polyline bends. The piece that is farthest from `values` is split until all are near enough."""

    def miss(first: int, last: int) -> tuple[float, int]:
        gaps = np.abs(np.linspace(values[first], values[last], last - first + 1) - values[first : last + 1])
        return float(gaps.max()), first + int(gaps.argmax())

    pieces = {(0, len(values) - 1): miss(0, len(values) - 1)}
    while len(pieces) < MAX_PIECES and pieces[worst := max(pieces, key=pieces.__getitem__)][0] > tolerance:
        (first, last), (_, middle) = worst, pieces.pop(worst)
        pieces |= {(first, middle): miss(first, middle), (middle, last): miss(middle, last)}
    return [0, *sorted(last for _, last in pieces)]


def _rises(heights: Array, step: float) -> tuple[Array, Array]:
    """For each channel, its piece and its weight in steps. A rise too large for 8 bits takes several channels."""
    channels = []
    for piece, rise in enumerate(np.diff(np.rint((heights - heights[0]) / step)).astype(int)):
        whole, rest = divmod(abs(rise), 127)
        channels += [(piece, np.sign(rise) * part) for part in [127] * whole + [rest] if part]
    pieces, weights = np.array(channels or [(0, 0)]).T
    return pieces, weights.astype(np.int8)
