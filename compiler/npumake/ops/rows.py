"""What softmax and the normalizations share: the multi-function unit works on one whole row at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from npumake.config.target import Target
from npumake.graph.model import Node
from npumake.numerics import Array
from npumake.ops.constraints import Constraint, at_most
from npumake.ops.lowering import Lowering
from npumake.qir.builder import Part, Pending
from npumake.qir.layers import Kernel, Kind, Operand, Value

BYTES_PER_ELEMENT = 58
"""Half of what a row's element needs in SRAM: three records, a zero point, and two copies of four operands."""


def fits_rows(length: Callable[[Node], int]) -> Constraint:
    def longest(target: Target) -> int:
        return min(target.max_tile_bytes // BYTES_PER_ELEMENT, target.max_reduction)

    return at_most("row length", length, longest, "keep it at the model's end, or split the axis")


def over_rows(
    lowering: Lowering,
    node: Node,
    kind: Kind,
    x: Value,
    axes: Sequence[int],
    *,
    gain: Array | float,
    bias: Array | float = 0.0,
    mask: Value | None = None,
    epsilon: float = 0.0,
) -> Value | Pending:
    """`axes` is one axis, or all from some axis on. `gain` and `bias` are by element of the row."""
    shape, axis = x.shape, axes[0]
    rows = shape if len(axes) == 1 else (*shape[:axis], math.prod(shape[axis:]))

    def operand(value: Value) -> Operand:
        return Operand.of(lowering.as_grid(lowering.reshape(value, rows), axis))

    kernel = Kernel(kind, operand(x), None if mask is None else operand(mask), epsilon=epsilon)
    pending = lowering.result(rows, axis, [Part(kernel)]).affine(np.ravel(gain), np.ravel(bias))
    if rows == shape:
        return pending
    return lowering.reshape(lowering.store(pending, node.output.name), shape, lowering.axes[node.output])
