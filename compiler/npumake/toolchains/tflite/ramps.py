"""Any function of one value, for an NPU that can be given no table: as a sum of ramps, by two 1×1 convolutions.

The first has a channel for each piece of a polyline. It rises from 0 to 1 across its piece, and saturates on both
sides. The second adds the channels up, each weighted by how far the function rises in that piece.
"""

import math
from collections.abc import Callable

import numpy as np

from npumake.numerics import Array, Window, integer_range
from npumake.quantize.per_tensor.graph import Grid, Int8Weights
from npumake.toolchains.tflite.ops.arithmetic import combined
from npumake.toolchains.tflite.tensors import Stored, symmetric
from npumake.toolchains.tflite.windows import convolved, mixed

MAX_PIECES = 256
PRECISION = 2**-13
"""The part of the result's range that the polyline may miss by, where that is more than half a step."""
FINE = 2**-15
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
    knots = _knots(values, tolerance, 254 * tolerance if grid.bits == 16 else tolerance / 2)
    starts, widths, heights = points[knots[:-1]], np.diff(points[knots]), values[knots] - values[0]

    size = math.prod(x.shape)
    height = max(each for each in range(1, math.isqrt(size) + 1) if size % each == 0)
    single = x.reshaped((1, height, size // height, 1))
    ramps = mixed(single, 1 / widths[:, None], -starts / widths, _UNIT[x.grid.bits])
    ramps = ramps.then("RELU") if x.grid.bits == 16 else ramps
    rough, missed = _rises(heights, grid.scale)
    y = convolved(ramps, rough, values[:1], grid, Window())
    if grid.bits == 16:  # A second sum adds what the 8-bit weights of the first have missed.
        y = combined("ADD", y, convolved(ramps, _rises(missed, grid.scale)[0], np.zeros(1), grid, Window()), grid)
    return y.reshaped(x.shape)


def inverted(x: Stored, least: float) -> Stored:
    """1 / x, for few values. What is nearer to 0 than `least` counts as that far from it."""
    return ramped(x, lambda each: np.copysign(1 / np.maximum(abs(each), least), each), symmetric(1 / least), FINE)


def _knots(values: Array, tolerance: float, rounding: float) -> list[int]:
    """Where the polyline bends. The piece that is farthest from `values` is split until all are near enough.

    So is one that rises so far that its 8-bit weight, and with it all the others, would be off by more than `rounding`.
    """

    def miss(first: int, last: int) -> tuple[float, int]:
        gaps = np.abs(np.linspace(values[first], values[last], last - first + 1) - values[first : last + 1])
        excess = abs(values[last] - values[first]) / 254 / rounding if last - first > 1 else 0.0
        return max((float(gaps.max()), first + int(gaps.argmax())), (excess * tolerance, (first + last) // 2))

    pieces = {(0, len(values) - 1): miss(0, len(values) - 1)}
    while len(pieces) < MAX_PIECES and pieces[worst := max(pieces, key=pieces.__getitem__)][0] > tolerance:
        (first, last), (_, middle) = worst, pieces.pop(worst)
        pieces |= {(first, middle): miss(first, middle), (middle, last): miss(middle, last)}
    return [0, *sorted(last for _, last in pieces)]


def _rises(heights: Array, least: float) -> tuple[Int8Weights, Array]:
    """The differences between heights as weights, rounded so that their errors do not add up, and those errors."""
    step = np.float32(max(float(np.abs(np.diff(heights)).max()), least) / 126)
    rounded = np.rint(heights / step)
    weights = Int8Weights(np.diff(rounded).astype(np.int8).reshape(1, 1, 1, -1), np.array([step]), 0)
    return weights, heights - rounded * step
