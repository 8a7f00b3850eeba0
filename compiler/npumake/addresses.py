"""Lets the functions that `machine_code` compiles reach arrays, which they are given as addresses."""

from typing import Any

from numba import extending, types
from numba.np.arrayobj import populate_array

INNER_FUNCTION: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
"""numba's options for a function that only compiled code calls, and that allocates nothing."""


def _array_at(_: Any, address: Any, count: Any, kind: Any) -> Any:
    """The flat array of `count` values of a NumPy type."""
    flat = types.Array(kind.dtype, 1, "C")

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, item = (
            context.make_array(flat)(context, builder),
            context.get_constant(types.intp, kind.dtype.bitwidth // 8),
        )
        populate_array(array, builder.inttoptr(values[0], array.data.type), [values[1]], [item], item, None)
        return array._getvalue()

    return flat(types.int64, types.int64, kind), write


array_at: Any = extending.intrinsic(_array_at)
