"""Respells the operators that Qualcomm's HTP lacks."""

from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rewrites.simplify import simplified


def for_htp(body: PerTensorGraph) -> PerTensorGraph:
    return simplified(body)
