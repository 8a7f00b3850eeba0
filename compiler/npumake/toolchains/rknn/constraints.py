"""What Rockchip's toolkit cannot compile, and no other spelling avoids.

An operator that its own runtime computes on the CPU is not among them. It stays in the body, where it costs far less
than a cut would, and the accounts say where it runs.
"""

from collections.abc import Mapping, Sequence

from npumake.lowering.constraints import Constraint, requires
from npumake.toolchains.qdq.constraints import NOT_WRAPPED, STILL_IN_ONNX, UNDILATED, with_limited_axes

CONSTRAINTS: Mapping[str, Sequence[Constraint]] = with_limited_axes(
    {
        "Atan": [
            requires("kernel", "one in Rockchip's runtime", lambda _: "none", "keep it at the model's start or end")
        ],
        "AveragePool": [UNDILATED],
        "MaxPool": [UNDILATED],
        "Pad": [NOT_WRAPPED],
        "Resize": [STILL_IN_ONNX],
    }
)

FLOAT_ONLY = frozenset({"RMSNormalization"})
"""The operators that the NPU computes only in float16."""
