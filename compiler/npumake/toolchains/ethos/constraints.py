"""What an Ethos-U cannot run, beyond what no NPU can. The TFLite writer works around Vela's other limits."""

import math
from collections.abc import Mapping, Sequence

from npumake.graph.mblt import Reason
from npumake.graph.model import Node
from npumake.lowering.constraints import Constraint, NpuLimits, at_most, requires
from npumake.lowering.ops.softmax import row_axes
from npumake.lowering.registry import Fusion
from npumake.lowering.windows import window_of

MAX_LENGTH = 2**16
LIMITS = NpuLimits(max_reduction=MAX_LENGTH)
"""Vela bounds the sum of a filter's magnitudes by 127 times this many weights."""


def _computed_divisor(node: Node) -> str | None:
    dividend, divisor = node.inputs
    is_table = dividend.is_constant and dividend.size == 1
    return None if divisor.is_constant or is_table else f'"{divisor.name}" is computed at run time'


_POOL = (
    at_most("kernel height", lambda node: window_of(node).kernel[0], lambda _: 256, "pool in two steps"),
    at_most("kernel taps", lambda node: math.prod(window_of(node).kernel), lambda _: MAX_LENGTH, "pool in two steps"),
)
CONSTRAINTS: Mapping[str, Sequence[Constraint]] = {
    "AveragePool": _POOL,
    "Div": [
        requires(
            "divisor",
            "a constant, unless the dividend is a single constant",
            _computed_divisor,
            "multiply by the divisor's Reciprocal instead",
        )
    ],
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
            "row length",
            lambda node: math.prod(node.output.shape[axis] for axis in row_axes(node)),
            lambda _: 2**14,
            "keep it at the model's end",
        )
    ],
}
"""By operator. They are asked only about a node that can be lowered."""


def fusion_rejections(fusion: Fusion) -> list[Reason]:
    """Refuses a normalization that is spelled out, whose squares and roots would each be rounded to one scale."""
    if fusion.nodes[-1].op == "Softmax":
        return []
    remedy = "export it as one LayerNormalization or RMSNormalization, or keep it at the model's start or end"
    return [Reason("normalization", f"spelled as {len(fusion.nodes)} nodes", "a single operator", remedy)]
