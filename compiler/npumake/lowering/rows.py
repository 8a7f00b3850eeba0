"""What softmax and the normalizations share: the multi-function unit works on one whole row at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.constraints import Constraint, NpuLimits, at_most
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Part, Pending
from npumake.lowering.network.layers import Kernel, Kind, Operand, Value
from npumake.numerics import Array

BYTES_PER_ELEMENT = 58
"""Half of what a row's element needs in SRAM: three records, a zero point, and two copies of four operands."""


def fits_rows(length: Callable[[Node], int]) -> Constraint:
    def longest(limits: NpuLimits) -> int:
        return min(limits.max_tile_bytes // BYTES_PER_ELEMENT, limits.max_reduction)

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
    """Lowers an operator on rows, which are one axis or all from some axis on. `gain` and `bias` run along a row."""
    shape, axis = x.shape, axes[0]
    rows = shape if len(axes) == 1 else (*shape[:axis], math.prod(shape[axis:]))

    def operand(value: Value) -> Operand:
        return Operand.of(lowering.as_grid(lowering.reshape(value, rows), axis))

    kernel = Kernel(kind, operand(x), None if mask is None else operand(mask), epsilon=epsilon)
    pending = lowering.result(rows, axis, [Part(kernel)]).affine(np.ravel(gain), np.ravel(bias))
    if rows == shape:
        return pending
    return lowering.reshape(lowering.store(pending, node.output.name), shape, lowering.axes[node.output])
