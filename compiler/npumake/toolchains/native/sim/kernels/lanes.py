"""Vectors of 16 integers for numba, which LLVM cuts to the CPU's registers.

They take `+ - * & << >>` with each other and with scalars, and wrap round as NumPy's integers do. The result has the
wider of the two widths. numba's own vectorizer leaves rows of a few dozen channels mostly to its scalar tail.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen

from npumake.addresses import INNER_FUNCTION
from npumake.numerics import Array
from npumake.toolchains.native.sim.kernels.layout import LANES

FEATURES = numba.config.CPU_FEATURES if numba.config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
AVX512, AVX2 = ("+" + name in FEATURES.split(",") for name in ("avx512bw", "avx2"))

Function = TypeVar("Function", bound=Callable[..., Any])
Lanes = Any
I32 = ir.IntType(32)
_PAGE = 4096


def compiled(function: Function) -> Function:
    """Compiles a function that only other compiled code calls. It allocates nothing, so needs no reference counts."""
    return cast(Function, numba.njit(**INNER_FUNCTION)(function))


def inlined(function: Function) -> Function:
    """Compiles a function that an inner loop calls, to be inlined there."""
    return cast(Function, numba.njit(forceinline=True, **INNER_FUNCTION)(function))


def intrinsic(typing: Callable[..., Any]) -> Callable[..., Any]:
    """`typing` takes numba's types, and gives the signature and a function that writes the LLVM code."""
    return cast("Callable[..., Any]", extending.intrinsic(typing))


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(f"lanes{bits}")


NARROW, WIDE = _Lanes(32), _Lanes(64)


@extending.register_model(_Lanes)
class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, kind: _Lanes) -> None:
        super().__init__(models, kind, vector(kind.bits))


def vector(bits: int, count: int = LANES) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(vector(32, len(picks)), picks))


def splat(builder: Any, scalar: Any, count: int = LANES) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), None), scalar, I32(0))
    return shuffle(builder, one, one, [0] * count)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """A pointer into a flat array."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)


def store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _sized(builder: Any, value: Any, bits: int) -> Any:
    """A vector or a scalar, as lanes of this width."""
    if not isinstance(value.type, ir.VectorType):
        value = splat(builder, value)
    width = value.type.element.width
    return value if width == bits else (builder.sext if width < bits else builder.trunc)(value, vector(bits))


def _define(function: Callable[..., Any], write: Callable[..., Any]) -> None:
    def result(a: Any, b: Any) -> Any:
        return WIDE if WIDE in (a, b) else NARROW if NARROW in (a, b) else None

    def lower(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        return write(builder, *(_sized(builder, each, signature.return_type.bits) for each in values))

    extending.type_callable(function)(lambda _: result)
    for pair in ((_Lanes, _Lanes), (_Lanes, types.Integer), (types.Integer, _Lanes)):
        extending.lower_builtin(function, *pair)(lower)


def smaller(a: Lanes, b: Lanes) -> Lanes:
    """The smaller of two vectors in each lane. Only compiled code can call it."""


def larger(a: Lanes, b: Lanes) -> Lanes:
    """The larger of two vectors in each lane. Only compiled code can call it."""


_define(operator.add, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.mul)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.lshift, ir.IRBuilder.shl)
_define(operator.rshift, ir.IRBuilder.ashr)
_define(smaller, lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))
_define(larger, lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))


@intrinsic
def wide(_: Any, value: Any) -> Any:
    return WIDE(value), lambda _, builder, __, values: _sized(builder, values[0], 64)


@intrinsic
def short(_: Any, value: Any) -> Any:
    return NARROW(value), lambda _, builder, __, values: _sized(builder, values[0], 32)


@intrinsic
def where_negative(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    def write(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.icmp_signed("<", values[0], values[0].type(None)), *values[1:])

    return then(test, then, otherwise), write


@intrinsic
def get(_: Any, array: Any, index: Any) -> Any:
    """`array[index : index + 16]`."""
    bits = array.dtype.bitwidth

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _sized(builder, load(builder, element(context, builder, array, *values), vector(bits)), max(bits, 32))

    return (WIDE if bits == 64 else NARROW)(array, types.int64), write


@intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = element(context, builder, array, *values[:2])
        store(builder, pointer, _sized(builder, values[2], array.dtype.bitwidth))

    return types.void(array, types.int64, value), write


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """Reads one element for each lane from an array of int32."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = element(context, builder, array, values[0], I32(0))
        pointers = builder.gep(first, [_sized(builder, values[1], 32)], source_etype=I32)
        pointers.type = ir.VectorType(first.type, LANES)  # llvmlite does not foresee a vector of indices.
        return call(
            builder, "llvm.masked.gather.v16i32.v16p0", vector(32), pointers, I32(4), vector(1)(1), vector(32)(0)
        )

    return NARROW(array, indices), write


@inlined
def look_up(table: Array, indices: Array, at: int) -> None:
    """Replaces 16 indices with the table's elements. Without AVX-512, one at a time is quicker than a gather."""
    if AVX512:
        put(indices, at, gather(table, get(indices, at)))
    else:
        for lane in range(LANES):
            indices[numba.uint64(at + lane)] = table[numba.uint32(indices[numba.uint64(at + lane)])]


def _copy_apart(module: Any) -> Any:
    """`(target, its step, source, its step, item, count)`: one function for all the slow cases, to save compiling."""
    long, byte = ir.IntType(64), ir.IntType(8)
    function = cgutils.get_or_insert_function(module, ir.FunctionType(ir.VoidType(), [long] * 6), "npumake_copy_apart")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        target, target_step, source, source_step, item, count = function.args
        with cgutils.for_range(builder, count) as loop:
            for offset in (long(0), builder.sub(item, long(1))):
                to, whence = (
                    builder.inttoptr(
                        builder.add(builder.add(at, offset), builder.mul(step, loop.index)), byte.as_pointer()
                    )
                    for at, step in ((target, target_step), (source, source_step))
                )
                builder.store(builder.load(whence), to)
        builder.ret_void()
    return function


def _transfer(builder: Any, place: Any, reads: bool, move: Callable[..., None]) -> None:
    """Calls `move(pointer, bits, mask)` on the place itself, or on a dense copy where no one instruction will do."""
    address, item, step, count = place
    long = count.type
    full = builder.icmp_signed(">=", count, long(LANES))
    count = builder.select(full, long(LANES), count)
    mask = builder.bitcast(builder.trunc(builder.not_(builder.shl(long(-1), count)), ir.IntType(LANES)), vector(1))
    dense = builder.icmp_signed("==", step, item)
    # Memory is mapped by pages, so a read may run past its end within one.
    in_page = builder.icmp_unsigned("<=", builder.and_(address, long(_PAGE - 1)), long(_PAGE - 2 * LANES))
    apart = builder.not_(dense if AVX512 else builder.and_(dense, builder.or_(full, in_page) if reads else full))
    spare = builder.ptrtoint(cgutils.alloca_once(builder, vector(16)), long)
    with builder.if_then(builder.and_(apart, ir.IntType(1)(reads)), likely=False):
        builder.call(_copy_apart(builder.module), [spare, item, address, step, item, count])
    pointer = builder.inttoptr(builder.select(apart, spare, address), ir.IntType(8).as_pointer())
    with builder.if_else(builder.icmp_signed("==", item, long(1))) as branches:
        for bits, branch in zip((8, 16), branches, strict=True):
            with branch:
                move(pointer, bits, mask if AVX512 else mask.type(1))
    with builder.if_then(builder.and_(apart, ir.IntType(1)(not reads)), likely=False):
        builder.call(_copy_apart(builder.module), [address, step, spare, item, item, count])


@intrinsic
def read(_: Any, address: Any, item: Any, step: Any, count: Any) -> Any:
    """Up to 16 of `count` integers, of `item` bytes and `step` bytes apart. Lanes past them hold anything."""

    def write(_: Any, builder: Any, __: Any, place: Any) -> Any:
        result = cgutils.alloca_once(builder, vector(32))

        def move(pointer: Any, bits: int, mask: Any) -> None:
            got = call(builder, f"llvm.masked.load.v16i{bits}.p0", vector(bits), pointer, I32(1), mask, vector(bits)(0))
            builder.store(_sized(builder, got, 32), result)

        _transfer(builder, place, True, move)
        return builder.load(result)

    return NARROW(*[types.int64] * 4), write


@intrinsic
def write(_: Any, address: Any, item: Any, step: Any, count: Any, value: Any) -> Any:
    """The inverse of `read`, which keeps each lane's low bits."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> None:
        def move(pointer: Any, bits: int, mask: Any) -> None:
            cut = _sized(builder, values[4], bits)
            call(builder, f"llvm.masked.store.v16i{bits}.p0", ir.VoidType(), cut, pointer, I32(1), mask)

        _transfer(builder, values[:4], False, move)

    return types.void(*[types.int64] * 4, value), code


@intrinsic
def scalar(_: Any, address: Any, size: Any) -> Any:
    """The little-endian integer of `size` bytes at an address."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def write(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = ir.IntType(8 * size.literal_value)
        return builder.sext(builder.load(builder.inttoptr(values[0], kind.as_pointer()), align=1), ir.IntType(64))

    return types.int64(types.int64, size), write
