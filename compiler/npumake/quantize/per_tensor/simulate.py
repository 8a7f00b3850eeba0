"""Runs a per-tensor graph in float, rounding every tensor to its grid. It needs no vendor's tool."""

from collections.abc import Mapping

from npumake.graph.model import Node
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import PerTensorGraph


class Simulation:
    """Several threads may use it at once."""

    def __init__(self, body: PerTensorGraph) -> None:
        graph, self._body = body.graph, body
        self._sessions = {
            node: Session(graph.extract([node], [*dict.fromkeys(node.operands)], node.outputs), pooled=True)
            for node in graph.nodes
        }

    def rounded(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        grids = self._body.grids
        return {name: grids[name].rounded(array) if name in grids else array for name, array in tensors.items()}

    def exact(self, node: Node, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """One node's results, not yet rounded."""
        return self._sessions[node].run({tensor.name: tensors[tensor.name] for tensor in node.operands})

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Every tensor of the graph."""
        tensors = self.rounded({tensor.name: inputs[tensor.name] for tensor in self._body.graph.inputs})
        for node in self._body.graph.nodes:
            tensors |= self.rounded(self.exact(node, tensors))
        return tensors
