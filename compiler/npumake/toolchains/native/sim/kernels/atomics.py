"""The counters through which a team's threads agree on work, and the ways in which they wait."""

import platform
from typing import Any

from llvmlite import ir
from numba import types

from npumake.toolchains.native.sim.kernels.lanes import I32, call, element, intrinsic

_I64 = ir.IntType(64)


@intrinsic
def current(_: Any, counts: Any, index: Any) -> Any:
    """Read a count. What a thread wrote before it raised the count can be read after this."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load_atomic(element(context, builder, counts, *values), "acquire", 8, typ=_I64)

    return types.int64(counts, types.int64), write


@intrinsic
def count_up(_: Any, counts: Any, index: Any) -> Any:
    """Add one to a count."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.atomic_rmw("add", element(context, builder, counts, *values), _I64(1), "acq_rel")

    return types.void(counts, types.int64), write


@intrinsic
def advance(_: Any, counts: Any, index: Any, expected: Any) -> Any:
    """Add one to a count only if it is still `expected`, and tell whether it was."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place, following = element(context, builder, counts, *values[:2]), builder.add(values[2], _I64(1))
        return builder.extract_value(builder.cmpxchg(place, values[2], following, "acq_rel", "acquire"), 1)

    return types.boolean(counts, types.int64, types.int64), write


@intrinsic
def pause(_: Any) -> Any:
    """Tell an x86 CPU that this thread only waits."""

    def write(_: Any, builder: Any, *__: Any) -> None:
        if platform.machine() == "x86_64":
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), write


@intrinsic
def yield_core(_: Any) -> Any:
    """Let any other thread have this core."""
    return types.int32(), lambda _, builder, *__: call(builder, "sched_yield", I32)
