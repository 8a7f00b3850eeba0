"""Keeps onnxruntime and OpenVINO from changing what a QDQ model computes."""

from collections.abc import Callable, Iterator

import onnx_ir as ir

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.encodings import picks_values
from npumake.quantize.per_tensor.graph import WEIGHTED, PerTensorGraph
from npumake.toolchains.qdq.respelling import Speller, respelled

_SEEN_THROUGH = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_Step = Callable[[Graph, Tensor], list[tuple[Node, Tensor]]]


def with_shielded_float_layers(body: PerTensorGraph) -> PerTensorGraph:
    """Put a copy wherever onnxruntime would round what is meant to stay in float.

    It quantizes the weights of any layer between two pairs, and rounds an output from which a move leads to a pair.
    """
    return respelled(body, dict.fromkeys(WEIGHTED, _shielded) | dict.fromkeys(_SEEN_THROUGH, _apart_from_output))


def with_pairs_after_concatenations(body: PerTensorGraph) -> PerTensorGraph:
    """OpenVINO gets a layer wrong that reads signed integers from a Concat, unless they are rounded once more."""
    return respelled(body, dict.fromkeys(WEIGHTED, _rounded_again))


def _shielded(speller: Speller, node: Node) -> ir.Value | None:
    graph, grids = speller.body.graph, speller.body.grids
    sides = _alike(graph, node.inputs[0], _before), _alike(graph, node.output, _after)
    if speller.bits or not all(any(tensor.name in grids for tensor in side) for side in sides):
        return None
    return speller.node(node.op, speller.node("Sum", node.inputs[0]), *node.inputs[1:], **node.attributes)


def _apart_from_output(speller: Speller, node: Node) -> ir.Value | None:
    graph, grids, x = speller.body.graph, speller.body.grids, node.inputs[0]
    if (
        x not in graph.outputs
        or x.name in grids
        or not any(t.name in grids for t in _alike(graph, node.output, _after))
    ):
        return None
    arguments = (graph.tensors.get(name) for name in node.proto.input[1:])
    return speller.node(node.op, speller.node("Sum", x), *arguments, **node.attributes)


def _rounded_again(speller: Speller, node: Node) -> ir.Value | None:
    graph, x = speller.body.graph, node.inputs[0]
    writers = (graph.producer.get(tensor) for tensor in _alike(graph, x, _before))
    if not (speller.bits and any(writer and writer.op == "Concat" for writer in writers)):
        return None
    return speller.node(node.op, speller.moved("Identity", x), *node.inputs[1:], **node.attributes)


def _before(graph: Graph, tensor: Tensor) -> list[tuple[Node, Tensor]]:
    return [(writer, writer.inputs[0])] if (writer := graph.producer.get(tensor)) else []


def _after(graph: Graph, tensor: Tensor) -> list[tuple[Node, Tensor]]:
    return [(reader, reader.output) for reader in graph.consumers[tensor]]


def _alike(graph: Graph, tensor: Tensor, step: _Step) -> Iterator[Tensor]:
    """The tensor, and those in one direction that only moves and clips part from it. Runtimes see through these."""
    yield tensor
    for node, other in step(graph, tensor):
        if picks_values(node) or node.op == "Clip":
            yield from _alike(graph, other, step)
