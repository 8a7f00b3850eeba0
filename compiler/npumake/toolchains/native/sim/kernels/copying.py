"""Loads, stores and moves."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from npumake.toolchains.native.sim.kernels.lanes import AVX512, compiled, inlined, intrinsic, read, write
from npumake.toolchains.native.sim.kernels.layout import LANES, PackedOperand, ThreadShare

_SHORT_RUN = 2 * LANES
"""Up to this many elements, vectors are quicker than a call of memcpy. Only AVX-512 can write a part of one."""


@intrinsic
def _memcpy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def code(_: Any, builder: Any, __: Any, values: Any) -> None:
        pointers = (builder.inttoptr(each, ir.IntType(8).as_pointer()) for each in values[:2])
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.void(*[types.int64] * 3), code


@inlined
def _copy_run(x: PackedOperand, y: PackedOperand, source: int, target: int, count: int) -> None:
    by_vectors = count <= _SHORT_RUN and (AVX512 or count % LANES == 0)
    if not by_vectors and x.step == x.item == y.item == y.step:
        _memcpy(target, source, count * x.item)
        return
    for c in range(0, count, LANES):
        write(target + c * y.step, y.item, y.step, count - c, read(source + c * x.step, x.item, x.step, count - c))


@compiled
def copy(x: PackedOperand, y: PackedOperand, share: ThreadShare) -> None:
    """x and y have one shape, and no byte in common."""
    first, end, channel, end_channel, _ = share
    while first < end:
        line, start = divmod(first, y.width)
        image, row = divmod(line, y.height)
        source = x.address + image * x.per_image + row * x.per_row + channel * x.step
        target = y.address + image * y.per_image + row * y.per_row + channel * y.step
        stop = min(y.width, start + end - first)
        for column in range(start, stop):
            _copy_run(x, y, source + column * x.per_column, target + column * y.per_column, end_channel - channel)
        first += stop - start
