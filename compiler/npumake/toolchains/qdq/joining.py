"""Joins a quantized graph's segments into one float model, less the NPU's learnt weights."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from npumake.graph.model import Graph
from npumake.graph.passes.convert import new_constant
from npumake.quantize.quantized_graph import QuantizedGraph
from npumake.toolchains.qdq.opsets import converted


def joined_model(quantized: QuantizedGraph, least_opset: int) -> tuple[ir.Model, list[set[ir.Node]]]:
    """The whole model in at least this opset, and the nodes of it that are quantized."""
    parts = [each if isinstance(each, Graph) else each.graph for each in quantized.segments]
    bodies = [each.graph for each in quantized.segments if not isinstance(each, Graph)]
    merged = _merged(quantized, parts)
    # The converter renames what it replaces, unless that is an output.
    known = {tensor.name for part in parts for tensor in part.producer}
    named = sorted(known - {each.name for each in quantized.outputs})
    merged.graph.output.extend(onnx.ValueInfoProto(name=name) for name in named)
    merged = converted(merged, least_opset)
    del merged.graph.output[len(quantized.outputs) :]
    model = ir.from_proto(merged)
    graph, weights = model.graph, {name: array for part in parts for name, array in part.weights.items()}
    for value in [value for value in graph.inputs if value.name in weights]:
        graph.inputs.remove(value)
        value.replace_all_uses_with(new_constant(graph, str(value.name), weights[str(value.name)]))
    return model, [_nodes_of(body, graph, known) for body in bodies]


def _nodes_of(body: Graph, graph: ir.Graph, known: set[str]) -> set[ir.Node]:
    """Find a segment's nodes in the joined graph, with those that the converter put before the ones it changed."""
    made, inside = {tensor.name for tensor in body.producer}, set[ir.Node]()
    for node in reversed(graph):
        names = {each.name for each in node.outputs}
        if names & made or (not names & known and inside.intersection(node.successors())):
            inside.add(node)
    return inside


def _merged(quantized: QuantizedGraph, parts: list[Graph]) -> onnx.ModelProto:
    """Merges the parts. Large weights are inputs for now, which keeps the model small enough for ONNX's converter."""
    graphs = [part.proto.graph for part in parts]
    made = {tensor.name for part in parts for tensor in part.producer}
    typed = {each.name: each for graph in graphs for each in (*graph.input, *graph.output)}
    for each in quantized.inputs:
        typed.setdefault(each.name, helper.make_tensor_value_info(each.name, _element(each.dtype), each.shape))
    weights = {name: array for part in parts for name, array in part.weights.items()}
    typed |= {name: helper.make_tensor_value_info(name, _element(a.dtype.name), a.shape) for name, a in weights.items()}
    inputs = dict.fromkeys([*(each.name for each in quantized.inputs), *(name for name in typed if name not in made)])
    small = {each.name: each for graph in graphs for each in graph.initializer if each.name not in weights}
    graph = helper.make_graph(
        [node for graph in graphs for node in graph.node],
        "graph",
        [typed[name] for name in inputs],
        [typed[each.name] for each in quantized.outputs],
        list(small.values()),
    )
    return onnx.ModelProto(
        ir_version=10, producer_name="npumake", opset_import=parts[0].proto.opset_import, graph=graph
    )


def _element(dtype: str | None) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
