"""Finds a detector's raw heads: the last convolution of each branch at each scale.

An application that decodes boxes itself starts from these, so a package without its CPU tail ends there.
"""

from collections import Counter
from collections.abc import Collection

from npumake.graph.mblt import Reason, ReasonKind
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.registry import is_layer, macs_of, moves_data

_AFTER_THE_HEADS = Reason(
    "raw heads",
    "it follows the detector's last convolutions",
    "without CPU offload, the application decodes them",
    "nothing. To end elsewhere, name the tensors:  compile: {body: {outputs: [...]}}",
    kind=ReasonKind.DECODING,
)
_SCORING = ("Exp", "HardSigmoid", "Sigmoid", "Softmax")
"""These turn a head's logits into scores or sizes, which is the first step of decoding."""


def after_raw_heads(graph: Graph, decoding: Collection[Node]) -> dict[Node, Reason]:
    """Find the nodes that follow the raw heads. There are none unless a last convolution leads to `decoding`."""
    layers = [node for node in graph.nodes if _has_learned_weights(graph, node)]
    feeding = graph.ancestors(parent for node in layers for parent in graph.parents(node))
    last = [node for node in layers if node not in feeding and node.op == "Conv"]
    branches = {node: graph.descendants([node]) for node in last}
    if all(branch.isdisjoint(decoding) for branch in branches.values()):
        return {}
    counts = Counter(node for branch in branches.values() for node in branch)
    shared = {*decoding, *(node for node, count in counts.items() if count > 1)}
    # A branch that is neither decoded nor joined to another, such as a map of classes, stays whole.
    ends = [_with_activation(graph, node, decoding) for node in last if not shared.isdisjoint(branches[node])]
    return dict.fromkeys(graph.descendants(child for node in ends for child in graph.children(node)), _AFTER_THE_HEADS)


def _has_learned_weights(graph: Graph, node: Node) -> bool:
    """Whether the node is a layer with weights. One that only takes a softmax's expectation, as DFL does, is not."""
    if not is_layer(node) or all(_origin(graph, each) for each in node.inputs[:2]):
        return False
    source = _origin(graph, node.inputs[0])
    return not (source and source.op == "Softmax")


def _origin(graph: Graph, tensor: Tensor) -> Node | None:
    """The node that computes a tensor's values, before any moves and conversions. None for a weight or an input."""
    node = graph.producer.get(tensor)
    while node and (moves_data(node) or node.op in CONVERSIONS):
        node = graph.producer.get(node.operands[0]) if node.operands else None
    return node


def _with_activation(graph: Graph, layer: Node, decoding: Collection[Node]) -> Node:
    """The last node of the layer's own activation, such as the SiLU of the masks' prototypes, or else the layer."""
    end, made, waiting = layer, {layer.output}, set(graph.children(layer))
    for node in (each for each in graph.nodes if each in waiting):
        is_elementwise = node.output.shape == layer.output.shape and not (moves_data(node) or macs_of(node))
        if node in decoding or not (is_elementwise and made.issuperset(node.operands)):
            break
        waiting.remove(node)
        if not waiting:  # Every path from the layer passes through this node.
            if node.op in _SCORING:
                break
            end = node
        made.add(node.output)
        waiting.update(graph.children(node))
    return end
