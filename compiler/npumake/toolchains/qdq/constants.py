"""The integers that stand for a quantized graph's weights and biases in ONNX."""

import numpy as np

from npumake.graph.model import Node
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights


def unsigned(integers: Array) -> Array:
    """The same steps, counted from the lowest."""
    kind = np.dtype(f"u{integers.dtype.itemsize}")
    return (integers.astype(np.int32) - np.iinfo(integers.dtype).min).astype(kind)


def largest_pair(node: Node, weights: Int8Weights) -> int:
    """The largest sum of two weights whose products x86 kernels without VNNI add in 16 bits.

    onnxruntime pairs them along [height, width, input], and OpenVINO along the inputs alone. Depthwise kernels widen.
    """
    if node.op == "ConvTranspose" or (node.op == "Conv" and weights.integers.shape[:2] == (node.argument("group"), 1)):
        return 0
    taps = np.moveaxis(weights.integers, 1, -1).astype(np.int16)
    rows = (taps.reshape(len(taps), -1), taps.reshape(-1, taps.shape[-1]))
    return max(int(np.abs(each[:, :-1:2] + each[:, 1::2]).max(initial=0)) for each in rows)


def integer_bias(bias: Array, input_scale: float, weights: Int8Weights) -> tuple[Array, Array]:
    """A bias as int32, and its scales. The groups of a transposed convolution share their weights' scales."""
    scale = np.float32(input_scale) * weights.scale.reshape(-1).astype(np.float32)
    scale = scale if len(scale) == 1 else np.resize(scale, bias.size)
    limits = np.iinfo(np.int32)
    return np.clip(np.rint(bias.reshape(-1) / scale.astype(np.float64)), limits.min, limits.max).astype(np.int32), scale
