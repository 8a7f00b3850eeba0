"""Runs a per-tensor graph in float, rounding every tensor to its grid. It needs no vendor's tool."""

from collections.abc import Mapping, Sequence
from functools import partial

from npumake.data.parallel import ordered_map
from npumake.graph.model import Graph, Node
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.quantize.per_tensor.editor import GraphEditor
from npumake.quantize.per_tensor.graph import PerTensorGraph


class Simulation:
    """Several threads may use it at once."""

    def __init__(self, body: PerTensorGraph) -> None:
        graph, self.body = body.graph, body
        self._sessions = {
            node: Session(graph.extract([node], [*dict.fromkeys(node.operands)], node.outputs), pooled=True)
            for node in graph.nodes
        }

    def rounded(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        grids = self.body.grids
        return {name: grids[name].rounded(array) if name in grids else array for name, array in tensors.items()}

    def exact(self, node: Node, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """One node's results, not yet rounded."""
        return self._sessions[node].run({tensor.name: tensors[tensor.name] for tensor in node.operands})

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Every tensor of the graph."""
        tensors = self.rounded({tensor.name: inputs[tensor.name] for tensor in self.body.graph.inputs})
        for node in self.body.graph.nodes:
            tensors |= self.rounded(self.exact(node, tensors))
        return tensors


class Stepper:
    """A simulation part way through many samples. Call `step` for each of its graph's nodes in turn."""

    def __init__(self, simulation: Simulation, inputs: Sequence[Mapping[str, Array]], threads: int) -> None:
        graph, self._simulation, self._threads = simulation.body.graph, simulation, threads
        self.tensors = [simulation.rounded({t.name: each[t.name] for t in graph.inputs}) for each in inputs]
        """For each sample, what later nodes still read."""
        self._last_reader = {tensor: node for node in graph.nodes for tensor in node.operands}

    def exact(self, node: Node) -> list[dict[str, Array]]:
        """The node's results for each sample, not yet rounded."""
        return list(ordered_map(partial(self._simulation.exact, node), self.tensors, self._threads))

    def step(self, node: Node, results: Sequence[Mapping[str, Array]]) -> None:
        """Round the node's results and store them, and free what no later node reads."""
        rounded = ordered_map(self._simulation.rounded, results, self._threads)
        for tensors, made in zip(self.tensors, rounded, strict=True):
            tensors |= made
            for tensor in (each for each in {*node.operands} if self._last_reader[each] is node):
                del tensors[tensor.name]


def with_constants(graph: Graph, node: Node, weights: Array, bias: Array) -> Session:
    """What runs a weighted node of the graph with other weights and another bias."""
    editor = GraphEditor(graph.extract([node], node.operands, node.outputs), {node.name: node.name})
    editor.keep(node, {1: editor.constant("weights", weights), 2: editor.constant("bias", bias)})
    return Session(editor.graph(), pooled=True)
