"""What Qualcomm's provider would leave on the CPU, and no other spelling avoids."""

from collections.abc import Mapping, Sequence

from npumake.lowering.constraints import Constraint
from npumake.lowering.registry import operators
from npumake.toolchains.qdq.constraints import NOT_WRAPPED, STILL_IN_ONNX, UNDILATED, axes_at_most
from npumake.toolchains.qdq.spellings.movement import ANY_AXES, MOST_AXES

_OWN = {"AveragePool": [UNDILATED], "MaxPool": [UNDILATED], "Pad": [NOT_WRAPPED], "Resize": [STILL_IN_ONNX]}
CONSTRAINTS: Mapping[str, Sequence[Constraint]] = {
    op: [*_OWN.get(op, ()), *(() if op in ANY_AXES else [axes_at_most(MOST_AXES)])] for op in operators()
}
