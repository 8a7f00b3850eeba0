"""Any function of one value, for an NPU that can be given no table: as a sum of ramps, by two 1×1 convolutions.

The first has a channel for each piece of a polyline. It rises from 0 to 1 across its piece, and saturates on both
sides. The second adds the channels up, each weighted by how far the function rises in that piece.
"""

import math
from collections.abc import Callable

import numpy as np

from npumake.numerics import Array, integer_range
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.tflite.tensors import Stored, symmetric
from npumake.toolchains.tflite.windows import mixed

MAX_PIECES = 96
PRECISION = 2**-11
"""The part of the result's range that the polyline may miss by, where that is more than half a step."""
_UNIT = {8: Grid(8, float(np.float32(1 / 255)), -128), 16: symmetric(1.0)}


def ramped(x: Stored, function: Callable[[Array], Array], grid: Grid, precision: float = PRECISION) -> Stored:
    low, high = integer_range(x.grid.bits)
    points = x.grid.reals(np.arange(low, high + 1)).astype(np.float64)
    with np.errstate(all="ignore"):
        values = np.clip(function(points), *grid.ends)
    defined = ~np.isnan(values)
    values = np.interp(points, points[defined], values[defined]) if defined.any() else np.zeros_like(points)
    knots = _knots(values, max(grid.scale / 2, float(np.ptp(values)) * precision))
    starts, widths = points[knots[:-1]], np.diff(points[knots])

    size = math.prod(x.shape)
    height = max(each for each in range(1, math.isqrt(size) + 1) if size % each == 0)
    single = x.reshaped((1, height, size // height, 1))
    ramps = mixed(single, 1 / widths[:, None], -starts / widths, _UNIT[x.grid.bits])
    ramps = ramps.then("RELU") if x.grid.bits == 16 else ramps
    return mixed(ramps, _rises(values[knots])[None], values[:1], grid).reshaped(x.shape)


def _knots(values: Array, tolerance: float) -> list[int]:
    """Where the polyline bends. The piece that is farthest from `values` is split until all are near enough."""

    def miss(first: int, last: int) -> tuple[float, int]:
        gaps = np.abs(np.linspace(values[first], values[last], last - first + 1) - values[first : last + 1])
        # A piece's rise is an 8-bit weight, so the largest rise decides how well all are rounded.
        rounding = abs(values[last] - values[first]) / 254 if last - first > 1 else 0.0
        return max((float(gaps.max()), first + int(gaps.argmax())), (rounding, (first + last) // 2))

    pieces = {(0, len(values) - 1): miss(0, len(values) - 1)}
    while len(pieces) < MAX_PIECES and pieces[worst := max(pieces, key=pieces.__getitem__)][0] > tolerance:
        (first, last), (_, middle) = worst, pieces.pop(worst)
        pieces |= {(first, middle): miss(first, middle), (middle, last): miss(middle, last)}
    return [0, *sorted(last for _, last in pieces)]


def _rises(heights: Array) -> Array:
    """The differences between heights, as multiples of one step, rounded so that their errors do not add up."""
    exact = np.diff(heights)
    step = float(np.abs(exact).max()) / 127 or 1.0
    origin = heights[np.abs(exact).argmax()]
    return np.asarray(np.clip(np.diff(np.rint((heights - origin) / step)), -127, 127) * step)
