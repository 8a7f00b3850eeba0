"""Accumulators that each come from one channel: sliding windows and elementwise arithmetic."""

from npumake.numerics import MEAN_BITS, Array
from npumake.toolchains.native.sim.kernels.lanes import (
    Lanes,
    compiled,
    get,
    inlined,
    larger,
    put,
    read,
    short,
    smaller,
    wide,
)
from npumake.toolchains.native.sim.kernels.layout import (
    DEPTHWISE,
    LANES,
    MAXIMUM,
    MAXPOOL,
    MEANPOOL,
    MULTIPLY,
    Geometry,
    PackedOperand,
)
from npumake.toolchains.native.sim.kernels.output_stage import address_of, place_of


@inlined
def _inside(start: int, dilation: int, taps: int, size: int) -> tuple[int, int]:
    """The first tap that meets an input, and how many do."""
    first = 0 if start >= 0 else (dilation - 1 - start) // dilation
    end = taps if start + (taps - 1) * dilation < size else (size - start + dilation - 1) // dilation
    return first, max(end - first, 0)


@compiled
def read_taps(w: PackedOperand, taps: Array) -> None:
    """As [16 channels, row, column, lane]."""
    at = 0
    for c in range(0, w.depth, LANES):
        for a in range(w.height):
            for b in range(w.width):
                source = w.address + a * w.per_row + b * w.per_column + c * w.step
                put(taps, at, read(source, w.item, w.step, w.depth - c))
                at += LANES


@inlined
def _window_total(
    kind: int,
    total: Lanes,
    source: int,
    item: int,
    step: int,
    count: int,
    down: int,
    across: int,
    rows: int,
    columns: int,
    zero: Lanes,
    taps: Array,
    at: int,
    line: int,
) -> Lanes:
    """Folds a window into `total`, in lanes of its width."""
    for a in range(rows):
        for b in range(columns):
            value = read(source + a * down + b * across, item, step, count) - zero
            if kind == DEPTHWISE:  # 17 bits by 16 stay under 2**31.
                value = value * get(taps, at + a * line + b * LANES)
            total = larger(total, value) if kind == MAXPOOL else total + value
    return total


@compiled
def slide(
    kind: int,
    x: PackedOperand,
    w: PackedOperand,
    taps: Array,
    window: Geometry,
    pixels: int,
    span: int,
    places: Array,
    zeros: Array,
    sums: Array,
) -> None:
    down, across, line = window.dilation_y * x.per_row, window.dilation_x * x.per_column, window.columns * LANES
    usual = kind == DEPTHWISE and x.step == x.item and w.item == 1  # Then 9 products add up in 32 bits.
    for pixel in range(pixels):
        image, i, j = place_of(places, pixel)
        top, left = i * window.stride_y - window.top, j * window.stride_x - window.left
        first_row, rows = _inside(top, window.dilation_y, window.rows, x.height)
        first_column, columns = _inside(left, window.dilation_x, window.columns, x.width)
        corner = x.address + image * x.per_image + top * x.per_row + left * x.per_column
        corner, at = corner + first_row * down + first_column * across, (pixel + 1) * span
        for c in range(0, x.depth, LANES):
            source, count, zero = corner + c * x.step, x.depth - c, get(zeros, c)
            tap = c * window.rows * window.columns + first_row * line + first_column * LANES
            weights, place = (zero, taps, tap, line), (x.item, x.step, count, down, across, rows, columns)
            if usual and rows == 3 and columns == 3 and count >= LANES:  # With constants, the same loops unroll.
                if x.item == 1:
                    total = wide(_window_total(DEPTHWISE, short(0), source, 1, 1, LANES, down, across, 3, 3, *weights))
                else:
                    total = wide(_window_total(DEPTHWISE, short(0), source, 2, 2, LANES, down, across, 3, 3, *weights))
            elif kind == MAXPOOL:
                total = wide(_window_total(MAXPOOL, short(-(1 << 16)), source, *place, *weights))
            else:
                total = _window_total(kind, wide(0), source, *place, *weights)
            put(sums, at + c, total)
        if kind == MEANPOOL:
            covered = max(rows * columns, 1)
            for c in range(at, at + x.depth):
                sums[c] = ((sums[c] << MEAN_BITS) + covered // 2) // covered


@compiled
def combine(
    kind: int, x: PackedOperand, w: PackedOperand, pixels: int, span: int, places: Array, zeros: Array, sums: Array
) -> None:
    """With no w, the accumulator is x less its zero point."""
    for pixel in range(pixels):
        first, second = address_of(x, places, pixel), address_of(w, places, pixel)
        for c in range(0, x.depth, LANES):
            value = wide(read(first + c * x.step, x.item, x.step, x.depth - c) - get(zeros, c))
            if w.address:
                other = read(second + c * w.step, w.item, w.step, x.depth - c) - get(zeros, len(zeros) // 2 + c)
                value = (
                    value * other
                    if kind == MULTIPLY
                    else larger(value, other)
                    if kind == MAXIMUM
                    else smaller(value, other)
                )
            put(sums, (pixel + 1) * span + c, value)
