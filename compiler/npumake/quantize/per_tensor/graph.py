"""What the per-tensor quantizer hands to an emitter: ONNX operators, with every scale and integer weight decided."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npumake.graph.model import Graph, Node
from npumake.numerics import Array, integer_range, integer_type

WEIGHTED = ("Conv", "ConvTranspose", "Gemm")
"""The operators with learnt weights: their second input is a constant, and their third a bias."""


@dataclass(frozen=True)
class Grid:
    """The values that a tensor can take: (integer - zero_point) * scale, for the signed integers of `bits` bits."""

    bits: int
    scale: float
    """A float32 number."""
    zero_point: int

    @property
    def ends(self) -> tuple[float, float]:
        low, high = integer_range(self.bits)
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale

    @np.errstate(over="ignore")
    def integers(self, real: Array) -> Array:
        """NaN, as from a quotient whose two sides both rounded to 0, becomes 0."""
        steps = np.rint(np.nan_to_num(np.asarray(real, np.float32)) / np.float32(self.scale)) + self.zero_point
        return np.asarray(np.clip(steps, *integer_range(self.bits)), integer_type(self.bits))

    def reals(self, integers: Array) -> Array:
        return np.asarray((integers.astype(np.float32) - self.zero_point) * np.float32(self.scale), np.float32)

    def rounded(self, real: Array) -> Array:
        return self.reals(self.integers(real))


@dataclass(frozen=True)
class Int8Weights:
    """Symmetric weights, in the layout that their ONNX operator takes."""

    integers: Array
    scale: Array
    """Float32: one for each position along `axis`, or only one."""
    axis: int
    """That of the output channels."""

    def reals(self) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(self.integers.ndim)]
        return np.asarray(self.integers * self.scale.reshape(shape), np.float32)


@dataclass(frozen=True)
class PerTensorGraph:
    """One NPU segment, quantized. An emitter decides nothing more about its numbers, and may rely on these facts:

    - A node has one width: all the float tensors that it reads and writes have grids of the same bits, or, where it
      stays in float, its results have none. Only an Identity changes the width, or the scale alone.
    - What only moves or picks values (a Concat too, and a Relu or a Clip that follows a weighted node or an Add) has
      one grid on all sides. A Pad's constant lies within that grid.
    - A weighted node always has a bias, which fits 32 bits at the product of its input's and its weights' scales.
      A Gemm is plain, with `transB` = 1. Every product with a constant matrix has become one.
    - The other constants that a node computes with have grids, and each is read by one node alone.
    - There is no BatchNormalization, Sum, Mean, QuantizeLinear or DequantizeLinear.
    """

    graph: Graph
    """In the source's opset, with all shapes. Its inputs and outputs are the segment's, with their own names and real
    values. Its constants hold what their integers stand for."""
    grids: Mapping[str, Grid]
    """By tensor."""
    weights: Mapping[str, Int8Weights]
    """By constant. A node that stays in float has none."""
    sources: Mapping[str, str]
    """By node: the name of the node of the imported model that it stands for, or that it serves."""

    def bits(self, node: Node) -> int | None:
        """The width of the node's results, or None where it stays in float."""
        grid = self.grids.get(node.output.name)
        return grid.bits if grid else None
