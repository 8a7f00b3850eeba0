"""Keeps onnxruntime from quantizing the layers that are meant to stay in float."""

from collections.abc import Callable

import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.lowering.encodings import picks_values
from npumake.quantize.per_tensor.graph import WEIGHTED, PerTensorGraph
from npumake.toolchains.qdq.respelling import Speller, respelled


def with_shielded_float_layers(body: PerTensorGraph) -> PerTensorGraph:
    """onnxruntime quantizes the float weights of any layer between two pairs. A copy before it prevents that."""
    return respelled(body, dict.fromkeys(WEIGHTED, _shielded))


def _shielded(speller: Speller, node: Node) -> ir.Value | None:
    body, graph = speller.body, speller.body.graph

    def before(tensor: Tensor) -> list[tuple[Node, Tensor]]:
        return [(writer, writer.inputs[0])] if (writer := graph.producer.get(tensor)) else []

    def after(tensor: Tensor) -> list[tuple[Node, Tensor]]:
        return [(reader, reader.output) for reader in graph.consumers[tensor]]

    def meets_a_pair(tensor: Tensor, onward: Callable[[Tensor], list[tuple[Node, Tensor]]]) -> bool:
        passing = (other for each, other in onward(tensor) if picks_values(each) or each.op == "Clip")
        return tensor.name in body.grids or any(meets_a_pair(other, onward) for other in passing)

    if speller.bits or not (meets_a_pair(node.inputs[0], before) and meets_a_pair(node.output, after)):
        return None
    return speller.node(node.op, speller.node("Sum", node.inputs[0]), *node.inputs[1:], **node.attributes)
