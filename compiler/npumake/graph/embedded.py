"""Cuts the lookup of tokens off a language model's graph, for callers that hold the embeddings themselves."""

from dataclasses import replace

import onnx
from onnx import helper

from npumake.errors import NpumakeError
from npumake.graph.language import DECODER_STATES, EMBEDDING, POSITIONS, Decoder
from npumake.graph.model import Graph, Node, Tensor

_SUMMING = ("Add", "Mul")


def lookup_of(graph: Graph, tokens: str) -> tuple[Tensor, int]:
    """Find the rows that the input `tokens` picks from the table of embeddings, and their width.

    The table may be floats, or bytes and scales as in a package.
    """
    reached = graph.descendants(graph.consumers[graph.tensors[tokens]])
    lookups = [n for n in graph.nodes if n in reached and n.op == "Gather" and n.inputs[0].name.startswith(EMBEDDING)]
    names = {node.output.name.removesuffix(".bytes").removesuffix(".scale") for node in lookups}
    if len(names) != 1:
        raise NpumakeError(
            f"the model looks its tokens up in {len(names)} tables, so one array of embeddings cannot stand for them\n"
            "  calibrate it on text, and run it with  npumake.load"
        )
    return graph.tensors[names.pop()], lookups[0].inputs[0].shape[1]


def starting_at(graph: Graph, rows: Tensor, tokens: str, name: str | None = None) -> Graph:
    """The graph with the float `rows` as an input in place of `tokens`, under a new `name` if one is given."""
    outputs = [each for each in graph.outputs if each is not rows]
    needed = {graph.producer[each] for each in outputs if each in graph.producer}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(graph.producer[t] for t in node.operands if t in graph.producer and t is not rows)
    inputs = [rows if each.name == tokens else each for each in graph.inputs]
    part = graph.extract([node for node in graph.nodes if node in needed], inputs, outputs)
    port = helper.make_tensor_value_info(name or rows.name, onnx.TensorProto.FLOAT, rows.dims or (None, None))
    part.proto.graph.input[inputs.index(rows)].CopyFrom(port)
    for proto in part.proto.graph.node:
        proto.input[:] = [port.name if each == rows.name else each for each in proto.input]
    return Graph(part.proto, part.weights)


def taking_embeddings(graph: Graph, decoder: Decoder) -> Graph:
    """The decoder from the rows of its table on. Every tensor keeps its name, and so its statistics."""
    return _described(graph, decoder, lookup_of(graph, decoder.tokens)[0], None)


def taking_hidden_states(graph: Graph, decoder: Decoder) -> Graph:
    """The decoder from its first layer on: after its embeddings are scaled, and any for positions are added."""
    rows = lookup_of(graph, decoder.tokens)[0]
    while len(readers := graph.consumers[rows]) == 1 and _completes_an_embedding(graph, readers[0], rows):
        rows = readers[0].output
    return _described(graph, decoder, rows, DECODER_STATES)


def _completes_an_embedding(graph: Graph, node: Node, rows: Tensor) -> bool:
    others = graph.ancestors(graph.producer[each] for each in node.operands if each is not rows)
    sources = {tensor.name for each in others for tensor in each.operands if tensor in graph.inputs}
    return node.op in _SUMMING and sources <= {POSITIONS}


def _described(graph: Graph, decoder: Decoder, rows: Tensor, name: str | None) -> Graph:
    part = starting_at(graph, rows, decoder.tokens, name)
    helper.set_model_props(part.proto, {**graph.metadata, **replace(decoder, embeddings=name or rows.name).metadata})
    return Graph(part.proto, part.weights)
