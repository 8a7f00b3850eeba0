"""Pairs the NPU's layers with the nodes of the float model that compute the same tensors."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.network.layers import Kind, Layer, Network
from npumake.lowering.regions import TableRegion
from npumake.lowering.registry import operators


@dataclass(frozen=True)
class LayerGroup:
    """The work between stored tensors, such as a convolution with the sum and the activation that are fused with it."""

    output: Tensor
    inputs: tuple[Tensor, ...]
    """Inputs of the body, or outputs of earlier steps."""
    nodes: tuple[Node, ...]
    """The float nodes from `inputs` to `output`, including those that only move data."""
    layers: tuple[Layer, ...]
    """The layers that compute it, without copies."""
    last: Layer
    """The layer after which `output` is complete."""

    @property
    def main(self) -> Layer:
        """The layer that has learnt weights, or else the last."""
        return next((layer for layer in self.layers if layer.kernel.filters), self.layers[-1])

    @property
    def table(self) -> Node | None:
        """The node whose function is read from a table, if there is one. Of several, one that is steep comes first."""
        nodes: list[Node] = []
        for layer in self.layers:
            if isinstance(function := layer.activation.function, TableRegion):
                nodes += function.nodes
            elif function:
                nodes += [node for node in self.nodes if node.name == layer.node]
        return max(reversed(nodes), key=lambda node: (is_steep(node), operators()[node.op].lower is None), default=None)


def is_steep(node: Node) -> bool:
    """Whether the node's slope has no bound near 0, so that it can magnify the rounding of its input without limit."""
    if node.op == "Pow":
        return node.inputs[1].is_constant and bool((node.inputs[1].array < 1).any())
    return node.op in ("Log", "Reciprocal", "Sqrt") or (node.op == "Div" and not node.inputs[1].is_constant)


def steps_of(mblt: Mblt, network: Network) -> list[LayerGroup]:
    """List a step for each float tensor that the NPU computes and stores, in the order of the graph."""
    computing: dict[str, list[Layer]] = defaultdict(list)
    for layer in network.layers:
        if layer.kernel.kind != Kind.COPY:
            computing[layer.node].append(layer)
    last_writer = {layer.y.view.buffer: layer for layer in network.layers}
    known, steps = set(mblt.body.inputs), []
    for tensor in (tensor for node in mblt.body.nodes for tensor in node.outputs):
        value = network.tensors.get(tensor.name)
        if value is None or not tensor.is_float or value.view.buffer not in last_writer:
            continue
        if tensor not in mblt.body.outputs and all(n.op == "QuantizeLinear" for n in mblt.graph.consumers[tensor]):
            continue  # The source model rounds it too, so that rounding is part of the step, and no noise.
        nodes = nodes_behind(mblt.graph, [tensor], known)
        if layers := [layer for node in nodes for layer in computing.pop(node.name, ())]:
            inputs = dict.fromkeys(each for node in nodes for each in node.operands if each in known)
            steps.append(LayerGroup(tensor, tuple(inputs), tuple(nodes), tuple(layers), last_writer[value.view.buffer]))
            known.add(tensor)
    return steps


def nodes_behind(graph: Graph, tensors: Iterable[Tensor], known: Container[Tensor]) -> list[Node]:
    """The nodes that compute `tensors` from the `known` ones, in the order of the graph."""
    found, waiting = set[Node](), list(tensors)
    while waiting:
        if (each := waiting.pop()) not in known and (node := graph.producer[each]) not in found:
            found.add(node)
            waiting += node.operands
    return [node for node in graph.nodes if node in found]
