"""An NPU segment on its way through the per-tensor quantizer, still in float, and how its nodes treat a grid."""

from collections.abc import Mapping
from dataclasses import dataclass

from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.weight_steps import WeightSteps
from npumake.lowering.encodings import picks_values
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import WEIGHTED, Grid
from npumake.quantize.per_tensor.profile import TensorProfile

CLAMPS = ("Clip", "Relu")


@dataclass(frozen=True)
class FloatBody:
    """Its graph has only the plain forms that `PerTensorGraph` promises. An Identity stands where the source rounds."""

    graph: Graph
    sources: Mapping[str, str]
    profiles: Mapping[str, TensorProfile]
    """By tensor, for all that are inputs or are computed."""
    given: Mapping[str, Grid]
    """By tensor: the grids of an already quantized source."""
    given_steps: Mapping[str, WeightSteps]
    """By node: the steps of such a source's weights."""
    given_ends: Mapping[str, tuple[Array, Array]]
    """By Identity: the least and the greatest value that such a source's rounding lets through, maybe by channel."""
    segments: Mapping[str, int]
    """By the source's node: the number of its segment."""
    masks: frozenset[str] = frozenset()
    """The attention masks, and the scores that they are added to, which are meant to clip."""

    def clamp_of(self, node: Node) -> Node | None:
        """The Relu or Clip that runs as part of this node, so that nothing is rounded between them."""
        readers = self.graph.consumers[node.output]
        is_fused = node.op in (*WEIGHTED, "Add") and len(readers) == 1 and node.output not in self.graph.outputs
        return readers[0] if is_fused and readers[0].op in CLAMPS else None

    def is_fused_clamp(self, node: Node) -> bool:
        return node.op in CLAMPS and any(self.clamp_of(parent) is node for parent in self.graph.parents(node))

    def result_of(self, node: Node) -> Tensor:
        """What the node writes to memory."""
        return (self.clamp_of(node) or node).output


def only_picks(node: Node) -> bool:
    """Whether each of the node's results is one of its operands' values or a constant, so that it rounds nothing."""
    return picks_values(node) and node.op not in ("Identity", "Relu")
