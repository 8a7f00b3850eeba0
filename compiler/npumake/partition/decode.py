"""Finds box decoding: arithmetic after the last layer that the NPU could run, but that quantization would ruin."""

import numpy as np

from npumake.graph.interface import decoding_nodes
from npumake.graph.mblt import Reason, ReasonKind
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.axes import channel_axes
from npumake.lowering.registry import is_layer, moves_data, operators

_REMEDY = "nothing: it is cheap on the CPU. To quantize it anyway:  compile: {body: {float_decode: false}}"
_BOUNDED = ("Sigmoid", "HardSigmoid", "Softmax")


def decode_nodes(graph: Graph) -> dict[Node, Reason]:
    layers = [node for node in graph.nodes if is_layer(node)]
    final = graph.descendants(layers) - graph.ancestors(layers)
    axes = channel_axes(graph)
    found = {}
    for node in graph.nodes:
        if node in final and node.op in operators() and (what := _decodes(graph, node, axes)):
            found[node] = Reason("kept in float", what, "values of one magnitude", _REMEDY, kind=ReasonKind.DECODING)
    added = Reason(
        "kept in float", "it decodes the network's heads", "values of one magnitude", _REMEDY, kind=ReasonKind.DECODING
    )
    return found | dict.fromkeys(decoding_nodes(graph), added)


def _decodes(graph: Graph, node: Node, axes: dict[Tensor, int]) -> str | None:
    if node.op == "Exp" and _follows_a_slice(graph, node):
        return "it decodes box sizes with an exponential"
    if node.op in ("Add", "Sub", "Mul", "Div") and node.output.is_static and _follows_a_slice(graph, node):
        grids = [
            t for t in node.inputs if t.is_constant and _changes_across_positions(t, node.output, axes[node.output])
        ]
        return f'it decodes boxes with the grid or anchors "{grids[0].name}"' if grids else None
    if node.op == "Concat" and len({_is_score(graph, tensor) for tensor in node.operands}) > 1:
        return "it joins scores from 0 to 1 with unbounded values, such as boxes"
    return None


def _follows_a_slice(graph: Graph, node: Node) -> bool:
    """Whether the node works on some columns of a head, as decoding does, and not on all of a layer's output."""
    frontier, seen = [node], {node}
    for each in frontier:
        if each.op in ("Slice", "Split", "Gather"):
            return True
        parents = [parent for parent in graph.parents(each) if parent not in seen and not is_layer(parent)]
        seen.update(parents)
        frontier += parents
    return False


def _changes_across_positions(constant: Tensor, output: Tensor, channel_axis: int) -> bool:
    array = constant.array.reshape((1,) * (len(output.shape) - len(constant.shape)) + constant.shape)
    return any(np.ptp(array, axis=axis).any() for axis in range(array.ndim) if axis != channel_axis)


def _is_score(graph: Graph, tensor: Tensor) -> bool:
    producer = graph.producer.get(tensor)
    while producer and moves_data(producer) and producer.operands:
        producer = graph.producer.get(producer.operands[0])
    return producer is not None and producer.op in _BOUNDED
