"""Respells operators as those for which onnxruntime has integer kernels."""

from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rewrites.simplify import simplified


def for_integer_kernels(body: PerTensorGraph) -> PerTensorGraph:
    return simplified(body)
