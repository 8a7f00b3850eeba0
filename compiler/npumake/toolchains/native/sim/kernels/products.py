"""Convolutions and matrix products.

x keeps its 16 bits and its zero points: a row of those alone gives the baseline. Where w needs more than 9 bits, it is
taken as two bytes in turn.
"""

from npumake.numerics import Array
from npumake.toolchains.native.sim.kernels.lanes import AVX512, compiled, get, put, read
from npumake.toolchains.native.sim.kernels.layout import (
    LANES,
    PANEL_COLUMNS,
    PANEL_TERMS,
    TILE_ROWS,
    Geometry,
    PackedOperand,
)
from npumake.toolchains.native.sim.kernels.multiplier import tile_of, transpose
from npumake.toolchains.native.sim.kernels.output_stage import place_of

WHOLE, LOW_BYTE, HIGH_BYTE = range(3)
_tile16, _tile32, _tile64 = map(tile_of, (16, 32, 64))


@compiled
def gather_patches(
    x: PackedOperand, window: Geometry, pixels: int, span: int, places: Array, zeros: Array, patches: Array
) -> None:
    """Each write may run past its end, into what the next one fills. Columns that adjoin in x are read as one run."""
    adjoin = window.dilation_x == 1 and x.per_column == x.depth * x.step
    for pixel in range(-1, pixels):
        image, i, j = place_of(places, pixel)
        at = (pixel + 1) * span
        for a in range(window.rows):
            row, b = i * window.stride_y + a * window.dilation_y - window.top, 0
            while b < window.columns:
                column, run = j * window.stride_x + b * window.dilation_x - window.left, 1
                if pixel >= 0 and 0 <= row < x.height and 0 <= column < x.width:
                    source = x.address + image * x.per_image + row * x.per_row + column * x.per_column
                    run = min(window.columns - b, x.width - column) if adjoin else 1
                    for c in range(0, run * x.depth, LANES):
                        put(patches, at + c, read(source + c * x.step, x.item, x.step, run * x.depth - c))
                else:
                    for c in range(0, x.depth, LANES):
                        put(patches, at + c, get(zeros, c))
                at, b = at + run * x.depth, b + run


@compiled
def _fill_panel(
    w: PackedOperand,
    address: int,
    columns: int,
    terms: int,
    part: int,
    zeros: Array,
    zero: int,
    square: Array,
    panel: Array,
) -> None:
    """An odd count of terms gets a last weight of 0."""
    for first in range(0, columns, LANES):
        for start in range(0, terms, 2 * LANES):
            is_plain = part == WHOLE and w.step == 1 and start + 2 * LANES <= terms
            for column in range(first, min(first + LANES, columns)):
                source, to = address + column * w.per_column, (column - first) * 2 * LANES - start
                if is_plain:  # With constants, a read is one instruction.
                    for term in (start, start + LANES):
                        put(square, to + term, read(source + term, 1, 1, LANES) - zeros[zero + column])
                    continue
                for term in range(start, min(start + 2 * LANES, terms), LANES):
                    value = read(source + term * w.step, w.item, w.step, terms - term) - zeros[zero + column]
                    if part != WHOLE:
                        value = value & 255 if part == LOW_BYTE else value >> 8
                    put(square, to + term, value)
            transpose(square, panel, start * PANEL_COLUMNS + 2 * first)
    if terms & 1:
        for column in range(columns):
            panel[(terms - 1) * PANEL_COLUMNS + 2 * column + 1] = 0


@compiled
def multiply(
    w: PackedOperand,
    address: int,
    columns: int,
    pixels: int,
    span: int,
    zeros: Array,
    zero: int,
    patches: Array,
    square: Array,
    panel: Array,
    sums: Array,
) -> None:
    """The accumulators of up to 64 channels, whose weights begin at `address` and zero points at `zeros[zero]`."""
    farthest = 0
    for column in range(columns):
        farthest = max(farthest, abs(zeros[zero + column]))
    parts = range(WHOLE, LOW_BYTE) if w.item == 1 and farthest <= 128 else range(LOW_BYTE, HIGH_BYTE + 1)
    most = PANEL_TERMS if w.item == 1 and farthest == 0 else PANEL_TERMS // 2  # A weight or a part may reach 2**8.
    for start in range(0, w.depth, most):
        terms = min(most, w.depth - start)
        for part in parts:
            _fill_panel(w, address + start * w.step, columns, terms, part, zeros, zero, square, panel)
            pairs, shift, adds = terms + 1 >> 1, 8 * (part == HIGH_BYTE), start > 0 or part == HIGH_BYTE
            for row in range(0, pixels + 1, TILE_ROWS):
                at, to = row * span + start, row * PANEL_COLUMNS
                if AVX512 and columns > 32:
                    _tile64(patches, at, span, panel, 0, pairs, sums, to, shift, adds)
                elif AVX512 and columns > 16:
                    _tile32(patches, at, span, panel, 0, pairs, sums, to, shift, adds)
                else:
                    for column in range(0, columns, LANES):
                        _tile16(patches, at, span, panel, column, pairs, sums, to + column, shift, adds)
