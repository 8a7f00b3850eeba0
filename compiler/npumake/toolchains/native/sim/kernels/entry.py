"""The one compiled function that Python calls."""

import numba
import numpy as np

from npumake.addresses import array_at
from npumake.numerics import Array
from npumake.toolchains.native.sim.kernels import channelwise, copying, products, rows, unpacking
from npumake.toolchains.native.sim.kernels.atomics import advance, count_up, current, pause, yield_core
from npumake.toolchains.native.sim.kernels.lanes import compiled, put, read, scalar, wide
from npumake.toolchains.native.sim.kernels.layout import (
    CLAIMED,
    COPYING,
    DEPTHWISE,
    DONE,
    FAILED,
    LANES,
    LAYERNORM,
    MATMUL,
    MEANPOOL,
    PANEL_COLUMNS,
    PROGRESS_LENGTH,
    SOFTMAX,
    UNPACKING,
    Geometry,
    Operands,
    PackedOperand,
    Room,
    ThreadShare,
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

_FIELDS = len(PackedOperand._fields)
_FIRST_OPERAND = 2 + len(Geometry._fields) + len(ThreadShare._fields)
_ROOM_LENGTH = 2 * len(Room._fields)
_CALL_LENGTH = _FIRST_OPERAND + _FIELDS * len(Operands._fields) + 1
_SPINS = 1000
"""How often a waiting thread looks again before it offers its core to others."""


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


@compiled
def _compute(kind: int, operands: Operands, window: Geometry, share: ThreadShare, span: int, room: Room) -> None:
    """`span` is the length of a row of the patches, for a product, and else of the sums."""
    x, x_zero, y, rescale, w, w_zero, addend, table, align, mask, epsilon = operands
    sums, patches, records, zeros, places, panel, square, points = room[:8]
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
        read_records(rescale.address + stage * rescale.per_column, rescale.per_row, first_channel, end, stage, room)
    if has_table:
        read_table(table, points)
    if align.address:
        read_records(align.address, align.per_row, first_channel, end, numba.int64(ALIGN), room)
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
                products.multiply(w, address, columns, pixels, span, zeros, w_zeros + c, patches, square, panel, sums)
                finish(numba.int64(PANEL_COLUMNS), pixels, c, c + columns, y, addend, has_table, room)
            continue
        if DEPTHWISE <= kind <= MEANPOOL:
            channelwise.slide(kind, x, w, patches, window, pixels, span, places, zeros, sums)
        else:
            channelwise.combine(kind, x, w, pixels, span, places, zeros, sums)
        for pixel in range(pixels if kind >= SOFTMAX else 0):
            row = sums[(pixel + 1) * span : (pixel + 1) * span + y.depth]
            rows.align(row, mask, address_of(mask, places, pixel), records)
            if kind == SOFTMAX:
                rows.softmax(row)
            else:
                rows.normalize(row, scalar(epsilon.address, 8), kind == LAYERNORM)
        finish(span, pixels, first_channel, end, y, addend, has_table, room)


@compiled
def _operand(call: Array, number: int) -> PackedOperand:
    v = call[_FIRST_OPERAND + number * _FIELDS :]
    return PackedOperand(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8])


@compiled
def _execute(v: Array, r: Array) -> None:
    operands = Operands(
        x=_operand(v, 0),
        x_zero=_operand(v, 1),
        y=_operand(v, 2),
        rescale=_operand(v, 3),
        w=_operand(v, 4),
        w_zero=_operand(v, 5),
        addend=_operand(v, 6),
        table=_operand(v, 7),
        align=_operand(v, 8),
        mask=_operand(v, 9),
        epsilon=_operand(v, 10),
    )
    share = ThreadShare(v[10], v[11], v[12], v[13], v[14])
    if v[0] == COPYING:
        copying.copy(operands.x, operands.y, share)
        return
    if v[0] == UNPACKING:
        unpacking.unpack(operands.x, operands.rescale, operands.y, share)
        return
    scratch = Room(
        sums=array_at(r[0], r[1], np.int64),
        patches=array_at(r[2], r[3], np.int16),
        records=array_at(r[4], r[5], np.int64),
        zeros=array_at(r[6], r[7], np.int32),
        places=array_at(r[8], r[9], np.int64),
        panel=array_at(r[10], r[11], np.int16),
        square=array_at(r[12], r[13], np.int16),
        points=array_at(r[14], r[15], np.int32),
        narrowing=array_at(r[16], r[17], np.int32),
        results=array_at(r[18], r[19], np.int32),
        addresses=array_at(r[20], r[21], np.int64),
    )
    window = Geometry(v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9])
    _compute(v[0], operands, window, share, v[1], scratch)


def work_through(calls: int, count: int, progress: int, room: int) -> int:
    """Run calls until the team has done them all. A thread claims one only once it is ready, so none waits with one.

    The addresses are of the rows from `layout.call_of`, the team's counts, and what `layout.addresses_of` gives.
    """
    counts, spins = array_at(progress, PROGRESS_LENGTH, np.int64), 0
    while current(counts, DONE) < count and not current(counts, FAILED):
        number = current(counts, CLAIMED)
        call = array_at(calls + 8 * _CALL_LENGTH * min(number, count - 1), _CALL_LENGTH, np.int64)
        if number < count and call[-1] <= current(counts, DONE) and advance(counts, CLAIMED, number):
            _execute(call, array_at(room, _ROOM_LENGTH, np.int64))
            count_up(counts, DONE)
            spins = 0
        elif (spins := spins + 1) < _SPINS:
            pause()
        else:
            yield_core()
    return 0
