"""The one compiled function that Python calls. Importing this loads it from numba's cache, or compiles it."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

import numba

from npumake import numerics
from npumake.files import digest_file
from npumake.numerics import Array
from npumake.toolchains.native.sim.kernels import channelwise, products, rows
from npumake.toolchains.native.sim.kernels.lanes import LANES, compiled, put, read, scalar, wide
from npumake.toolchains.native.sim.kernels.layout import (
    DEPTHWISE,
    LAYERNORM,
    MATMUL,
    MEANPOOL,
    PANEL_COLUMNS,
    SOFTMAX,
    Geometry,
    Operands,
    PackedOperand,
    Room,
    ThreadShare,
    room_for,
)
from npumake.toolchains.native.sim.kernels.output_stage import (
    AFTER_TABLE,
    ALIGN,
    FIRST,
    address_of,
    finish,
    read_records,
    read_table,
)

Kernel = Callable[[int, Operands, Geometry, ThreadShare, int, Room], None]


@compiled
def _read_zeros(zero: PackedOperand, count: int, zeros: Array, at: int) -> None:
    for c in range(0, count, LANES):
        put(zeros, at + c, read(zero.address + c * zero.step, zero.item, zero.step, count - c))


@compiled
def _locate(y: PackedOperand, first: int, pixels: int, places: Array) -> None:
    line, column = divmod(first, y.width)
    image, row = divmod(line, y.height)
    for pixel in range(pixels):
        places[3 * pixel], places[3 * pixel + 1], places[3 * pixel + 2] = image, row, column
        column += 1
        if column == y.width:
            image, row, column = (image + 1, 0, 0) if row + 1 == y.height else (image, row + 1, 0)


def _kernel(sources: tuple[str, ...]) -> Kernel:
    """numba's cache sees only a function's own file and its closure, so `sources` stands for the other files."""

    def compute(kind: int, operands: Operands, window: Geometry, share: ThreadShare, span: int, room: Room) -> None:
        """`span` is the length of a row of the patches, for a product, and else of the sums."""
        assert len(sources)
        x, x_zero, y, rescale, w, w_zero, addend, table, align, mask, epsilon = operands
        sums, patches, records, zeros, places, panel, square, points = room
        first, end_pixel, first_channel, end, block = share
        has_table, w_zeros = table.address != 0, len(zeros) // 2
        _read_zeros(x_zero, x.depth, zeros, numba.int64(0))
        if w_zero.address:
            _read_zeros(w_zero, y.depth, zeros, w_zeros)
        for c in range(0, 0 if w_zero.address else y.depth, LANES):
            put(zeros, w_zeros + c, wide(0))
        if kind == DEPTHWISE:
            channelwise.read_taps(w, patches)
        for stage in range(FIRST, AFTER_TABLE + has_table):
            read_records(
                rescale.address + stage * rescale.per_column, rescale.per_row, first_channel, end, stage, records
            )
        if has_table:
            read_table(table, points)
        if align.address:
            read_records(align.address, align.per_row, first_channel, end, numba.int64(ALIGN), records)
        for c in range(0, span if kind > MATMUL else 0, LANES):
            put(sums, c, wide(0))
        while first < end_pixel:
            pixels = min(block, end_pixel - first, y.width - first % y.width if kind == MATMUL else block)
            _locate(y, first, pixels, places)
            first += pixels
            if kind <= MATMUL:
                products.gather_patches(x, window, pixels, span, places, zeros, patches)
                weights = w.address + places[0] * w.per_image + places[1] * w.per_row
                for c in range(first_channel, end, PANEL_COLUMNS):
                    address, columns = weights + c * w.per_column, min(PANEL_COLUMNS, end - c)
                    products.multiply(
                        w, address, columns, pixels, span, zeros, w_zeros + c, patches, square, panel, sums
                    )
                    finish(
                        sums,
                        numba.int64(PANEL_COLUMNS),
                        pixels,
                        c,
                        c + columns,
                        y,
                        addend,
                        has_table,
                        places,
                        records,
                        points,
                    )
                continue
            if DEPTHWISE <= kind <= MEANPOOL:
                channelwise.slide(kind, x, patches, window, pixels, span, places, zeros, sums)
            else:
                channelwise.combine(kind, x, w, pixels, span, places, zeros, sums)
            for pixel in range(pixels if kind >= SOFTMAX else 0):
                row = sums[(pixel + 1) * span : (pixel + 1) * span + y.depth]
                rows.align(row, mask, address_of(mask, places, pixel), records)
                if kind == SOFTMAX:
                    rows.softmax(row)
                else:
                    rows.normalize(row, scalar(epsilon.address, 8), kind == LAYERNORM)
            finish(sums, span, pixels, first_channel, end, y, addend, has_table, places, records, points)

    example = (0, Operands(*[PackedOperand()] * 4), Geometry(*[0] * 8), ThreadShare(*[0] * 5), 0, room_for(1, 1, 1))
    signature = numba.void(*map(numba.typeof, example))
    return cast(Kernel, numba.njit(signature, cache=True, nogil=True, no_cfunc_wrapper=True)(compute))


compute = _kernel(tuple(map(digest_file, [Path(numerics.__file__), *sorted(Path(__file__).parent.glob("*.py"))])))
