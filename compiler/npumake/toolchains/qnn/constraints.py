"""What Qualcomm's provider would leave on the CPU, and no other spelling avoids."""

from npumake.toolchains.qdq.constraints import NOT_WRAPPED, STILL_IN_ONNX, UNDILATED, with_limited_axes

CONSTRAINTS = with_limited_axes(
    {"AveragePool": [UNDILATED], "MaxPool": [UNDILATED], "Pad": [NOT_WRAPPED], "Resize": [STILL_IN_ONNX]}
)
