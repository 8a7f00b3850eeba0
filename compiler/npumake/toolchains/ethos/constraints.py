"""What an Ethos-U cannot run, beyond what no NPU can. The TFLite writer works around Vela's other limits."""

import math
from collections.abc import Mapping, Sequence

from npumake.lowering.constraints import Constraint, NpuLimits, at_most
from npumake.lowering.ops.softmax import row_axes
from npumake.lowering.windows import window_of

MAX_LENGTH = 2**16
LIMITS = NpuLimits(max_reduction=MAX_LENGTH)
"""Vela bounds the sum of a filter's magnitudes by 127 times this many weights."""


_POOL = (
    at_most("kernel height", lambda node: window_of(node).kernel[0], lambda _: 256, "pool in two steps"),
    at_most("kernel taps", lambda node: math.prod(window_of(node).kernel), lambda _: MAX_LENGTH, "pool in two steps"),
)
CONSTRAINTS: Mapping[str, Sequence[Constraint]] = {
    "AveragePool": _POOL,
    "MatMul": [
        at_most(
            "columns of a computed matrix",
            lambda node: 0 if node.inputs[1].is_constant else node.output.shape[-1],
            lambda _: MAX_LENGTH,
            "split the second operand",
        )
    ],
    "MaxPool": _POOL,
    "Softmax": [
        at_most(
            "terms in one 16-bit sum",
            lambda node: math.prod(node.output.shape[axis] for axis in row_axes(node)),
            lambda _: 2**14,
            "keep it at the model's end",
        )
    ],
}
"""By operator. They are asked only about a node that can be lowered."""
