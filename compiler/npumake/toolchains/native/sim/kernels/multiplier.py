"""The innermost loop of a matrix product: 16-bit operands in pairs, summed in 32-bit registers."""

from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from npumake.toolchains.native.sim.kernels.lanes import (
    AVX2,
    AVX512,
    I32,
    call,
    element,
    intrinsic,
    load,
    shuffle,
    splat,
    store,
    vector,
)
from npumake.toolchains.native.sim.kernels.layout import LANES, PANEL_COLUMNS, TILE_ROWS

_NATIVE = 16 if AVX512 else 8 if AVX2 else 4
_I64 = ir.IntType(64)


def _pair_products(builder: Any, x: Any, w: Any) -> Any:
    """In each 32-bit lane, the low halves' product plus the high halves'."""
    if AVX2:
        name = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
        return call(builder, name, x.type, *(builder.bitcast(each, vector(16, 2 * _NATIVE)) for each in (x, w)))
    half = x.type(16)
    lows = (builder.ashr(builder.shl(each, half), half) for each in (x, w))
    return builder.add(builder.mul(*lows), builder.mul(builder.ashr(x, half), builder.ashr(w, half)))


class _LoopId(ir.MDValue):  # type: ignore[misc]
    """A loop's metadata. It begins with itself, so it cannot be hashed by its contents."""

    __hash__ = object.__hash__


def _keep_rolled(module: Any, body: Any) -> None:
    """Forbids LLVM to unroll the loop whose last block is `body`: unrolled, a tile spills its registers."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = _LoopId(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    body.terminator.set_metadata("llvm.loop", loop)


def tile_of(columns: int) -> Callable[..., Any]:
    """Multiplies 6 rows of `patches` by `columns` of the panel. The result, shifted, adds to `sums` or starts it."""

    def typing(
        _: Any,
        patches: Any,
        at: Any,
        span: Any,
        panel: Any,
        column: Any,
        pairs: Any,
        sums: Any,
        to: Any,
        shift: Any,
        adds: Any,
    ) -> Any:
        def write(context: Any, builder: Any, _: Any, values: Any) -> None:
            at, span, _, column, pairs, _, to, shift, adds = values[1:]
            kind, starts = vector(32, _NATIVE), range(0, columns, _NATIVE)
            x = element(context, builder, patches, values[0], at)
            rows = [builder.gep(x, [builder.mul(span, _I64(row))]) for row in range(TILE_ROWS)]
            w = element(context, builder, panel, values[3], builder.mul(column, _I64(2)))
            totals = [[cgutils.alloca_once_value(builder, kind(0)) for _ in starts] for _ in rows]
            with cgutils.for_range(builder, pairs) as loop:
                line = builder.gep(w, [builder.mul(loop.index, _I64(2 * PANEL_COLUMNS))])
                weights = [load(builder, builder.gep(line, [_I64(2 * start)]), kind) for start in starts]
                for row, registers in zip(rows, totals, strict=True):
                    pair = splat(
                        builder, load(builder, builder.gep(row, [builder.mul(loop.index, _I64(2))]), I32), _NATIVE
                    )
                    for weight, total in zip(weights, registers, strict=True):
                        builder.store(builder.add(builder.load(total), _pair_products(builder, pair, weight)), total)
                body = builder.block
            _keep_rolled(builder.module, body)
            y, long = element(context, builder, sums, values[6], to), vector(64, _NATIVE)
            for row, registers in enumerate(totals):
                for start, total in zip(starts, registers, strict=True):
                    place = builder.gep(y, [_I64(row * PANEL_COLUMNS + start)])
                    part = builder.shl(builder.sext(builder.load(total), long), splat(builder, shift, _NATIVE))
                    before = builder.and_(load(builder, place, long), splat(builder, builder.sext(adds, _I64), _NATIVE))
                    store(builder, place, builder.add(part, before))

        index = types.int64
        return types.void(patches, index, index, panel, index, index, sums, index, index, types.boolean), write

    return intrinsic(typing)


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """Transposes a square of registers: first within each 128 bits, where shuffles are cheapest, then between them."""
    lanes = range(_NATIVE)
    weaves = [[lane // 4 * 4 + start + lane % 4 // 2 + lane % 2 * _NATIVE for lane in lanes] for start in (0, 2)]
    for _round in range(2):
        lines = [shuffle(builder, lines[n], lines[n + 2], weave) for n in lanes if n % 4 < 2 for weave in weaves]
    for size in (each for each in (4, 8) if each < _NATIVE):
        picks = [lane + (_NATIVE - size if lane & size else 0) for lane in lanes]
        lines = [shuffle(builder, lines[n & ~size], lines[n | size], [p + (n & size) for p in picks]) for n in lanes]
    return lines


@intrinsic
def transpose(_: Any, square: Any, panel: Any, at: Any) -> Any:
    """Turns 16 columns' 16 pairs into 16 lines of the panel."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> None:
        source, target = (
            element(context, builder, square, values[0], _I64(0)),
            element(context, builder, panel, *values[1:]),
        )
        for column, pair in product(range(0, LANES, _NATIVE), repeat=2):
            places = (builder.gep(source, [_I64(2 * (LANES * (column + n) + pair))]) for n in range(_NATIVE))
            lines = _transposed(builder, [load(builder, place, vector(32, _NATIVE)) for place in places])
            for n, line in enumerate(lines):
                store(builder, builder.gep(target, [_I64(2 * (PANEL_COLUMNS * (pair + n) + column))]), line)

    return types.void(square, panel, types.int64), write
