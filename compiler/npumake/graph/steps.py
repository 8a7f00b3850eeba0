"""From a language model's imported graph to its encoder, and to the graph of one step that reads a KV cache."""

import onnx
from onnx import helper

from npumake.graph.language import KEY_POSITIONS, PAST, POSITIONS, Decoder
from npumake.graph.model import Graph, Node

TOKEN_AXIS = 2
"""Of the cached keys and values."""
JOINED = "all."
"""Before a cached tensor's name, for that tensor behind its past."""


def encoder_nodes(graph: Graph, decoder: Decoder) -> list[Node]:
    """The nodes that no token of the decoder reaches, and that therefore run once for each text."""
    names = decoder.tokens, POSITIONS, PAST + KEY_POSITIONS
    later = graph.descendants(node for each in graph.inputs if each.name in names for node in graph.consumers[each])
    return [node for node in graph.nodes if node not in later]


def step_graph(graph: Graph, decoder: Decoder, tokens: int | None, past: int | None) -> Graph:
    """Make the graph for `tokens` tokens, where each cached tensor is joined behind an input with `past` earlier ones.

    None leaves a count open.
    """
    proto = onnx.ModelProto()
    proto.CopyFrom(graph.proto)
    del proto.graph.value_info[:], proto.graph.node[:]
    for port in (each for each in proto.graph.input if each.name in (decoder.tokens, POSITIONS)):
        shape = [tokens, graph.tensors[port.name].shape[1]] if port.name == decoder.embeddings else [1, tokens]
        port.CopyFrom(helper.make_tensor_value_info(port.name, port.type.tensor_type.elem_type, shape))
    for port in proto.graph.output:
        port.type.tensor_type.ClearField("shape")
    axes = {KEY_POSITIONS: 0} | dict.fromkeys([*decoder.keys, *decoder.values], TOKEN_AXIS)
    for node in graph.nodes:
        (copy := proto.graph.node.add()).CopyFrom(node.proto)
        copy.input[:] = [JOINED + name if name in axes else name for name in copy.input]
        if (name := node.output.name) in axes:
            shape = [past if axis == axes[name] else size for axis, size in enumerate(node.output.shape)]
            kind = onnx.TensorProto.FLOAT if node.output.is_float else onnx.TensorProto.INT64
            proto.graph.input.append(helper.make_tensor_value_info(PAST + name, kind, shape))
            joined = helper.make_node(
                "Concat", [PAST + name, name], [JOINED + name], f"{node.name}/cache", axis=axes[name]
            )
            proto.graph.node.append(joined)
    return Graph(onnx.shape_inference.infer_shapes(proto, strict_mode=True), graph.weights)
