"""What onnxruntime's integer kernels cannot do."""

from collections.abc import Mapping, Sequence

from npumake.lowering.constraints import Constraint
from npumake.toolchains.qdq.constraints import STILL_IN_ONNX, UNDILATED

CONSTRAINTS: Mapping[str, Sequence[Constraint]] = {"AveragePool": [UNDILATED], "Resize": [STILL_IN_ONNX]}

FLOAT_ONLY = frozenset(
    (
        *("Abs", "Atan", "Celu", "Cos", "Elu", "Erf", "Exp", "Gelu", "Log", "Mish", "Reciprocal", "Selu", "Sin"),
        *("Softplus", "Softsign", "Sqrt", "Tanh", "Max", "Min", "Pow", "PRelu", "ConvTranspose"),
        *("LayerNormalization", "RMSNormalization", "ReduceL1", "ReduceSum", "ReduceSumSquare"),
    )
)
"""The operators without an integer kernel. Rounding their tensors would cost time as well as accuracy."""
