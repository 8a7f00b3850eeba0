"""Restates a graph in a later or an earlier opset, under the same names."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, version_converter
from onnx_ir.passes import common

from npumake.errors import NpumakeError
from npumake.graph.model import Graph
from npumake.graph.passes.convert import freeze, new_constant, thaw
from npumake.graph.passes.fused_operators import gelu, swish
from npumake.graph.passes.names import name_nodes
from npumake.graph.passes.spelling import Make, Recipe, spell_out
from npumake.quantize.per_tensor.graph import PerTensorGraph

_REDEFINED = {"DFT": 20, "GridSample": 20, "GroupNormalization": 21}
"""The opsets that gave these operators another meaning under the same form."""


def in_opset(graph: Graph, opset: int) -> Graph:
    if graph.opset == opset:
        return graph
    model = _raised(graph, opset) if graph.opset < opset else _lowered(graph, opset)
    name_nodes(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    return freeze(model)


def can_lower(graph: Graph, opset: int) -> bool:
    """Whether every operator of the graph can be said in that earlier opset."""
    if any(opset < _REDEFINED.get(node.op, 0) <= graph.opset for node in graph.nodes):
        return False
    model = _weights_as_inputs(in_opset(graph, opset))
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, {i.domain: i.version for i in model.opset_import}
    try:
        for node in (each for each in model.graph.node if not each.domain):
            onnx.checker.check_node(node, context)
        onnx.shape_inference.infer_shapes(model, check_type=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def body_in_opset(body: PerTensorGraph, opset: int) -> PerTensorGraph:
    """Restate a quantized graph. An operator that must be spelled out is rounded only at its ends, as before."""
    graph, old = in_opset(body.graph, opset), body.graph
    grids, sources = dict(body.grids), dict[str, str]()
    for node in reversed(graph.nodes):
        if (name := node.output.name) in old.tensors:
            sources[node.name] = body.sources[old.producer[old.tensors[name]].name]
            continue
        reader = graph.consumers[node.output][0]
        sources[node.name] = sources[reader.name]
        # Going up, the only new tensors are those of a Softmax between a Flatten and a Reshape.
        alike = node.inputs[0] if node.op == "Flatten" else reader.output
        if old.opset < opset and alike.name in grids:
            grids[name] = grids[alike.name]
    return replace(body, graph=graph, grids=grids, sources=sources)


def converted(model: onnx.ModelProto, least_opset: int) -> onnx.ModelProto:
    """The model in at least this opset. Tensors keep their names only if they are outputs."""
    opset = Graph(model, {}).opset
    if opset >= least_opset:
        model.ir_version = max(
            model.ir_version, helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        )
        return model
    try:
        return version_converter.convert_version(model, least_opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise NpumakeError(
            f"QDQ ONNX needs opset {least_opset} here, and ONNX cannot convert this model from opset {opset}: {error}\n"
            f"  export the source model with opset {least_opset} or later"
        ) from error


def _weights_as_inputs(graph: Graph) -> onnx.ModelProto:
    """The skeleton alone, which keeps the model small enough for ONNX's own tools."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.proto)
    model.ir_version = max(model.ir_version, 4)  # Before that, every initializer had to be an input too.
    del model.graph.initializer[:]
    for each in graph.proto.graph.initializer:
        if each.name in graph.weights:
            model.graph.input.append(helper.make_tensor_value_info(each.name, each.data_type, each.dims))
        else:
            model.graph.initializer.append(each)
    return model


def _raised(graph: Graph, opset: int) -> ir.Model:
    skeleton = _weights_as_inputs(graph)
    inner = [tensor.name for tensor in graph.producer if tensor not in graph.outputs]
    known = {each.name: each for each in skeleton.graph.value_info}
    skeleton.graph.output.extend(known.get(name) or onnx.ValueInfoProto(name=name) for name in inner)
    model = ir.from_proto(converted(skeleton, opset))
    for _ in inner:
        model.graph.outputs.pop()
    for value in [value for value in model.graph.inputs if value.name in graph.weights]:
        model.graph.inputs.remove(value)
        value.replace_all_uses_with(new_constant(model.graph, str(value.name), graph.weights[str(value.name)]))
    for node in list(model.graph):
        if old := graph.tensors.get(name := str(node.outputs[0].name)):
            node.name = node.name or f"{graph.producer[old].name}{'.reshape' * (node.op_type == 'Reshape')}"
        elif node.op_type == "Shape" and (x := graph.tensors.get(str(node.inputs[0].name))) and x.is_static:  # type: ignore[union-attr]
            node.outputs[0].replace_all_uses_with(new_constant(model.graph, name, np.array(x.shape, np.int64)))
            model.graph.remove(node, safe=True)
    common.LiftConstantsToInitializersPass(size_limit=0)(model)
    return model


def _lowered(graph: Graph, opset: int) -> ir.Model:
    model = thaw(graph)
    model.opset_imports[""] = opset
    spell_out(model, {op: recipe for op, recipe in _RECIPES.items() if not onnx.defs.has(op, opset)})
    return model


def _real(number: float) -> np.ndarray:
    return np.array(number, np.float32)


def _gelu(make: Make, node: ir.Node, _: int) -> ir.Value:
    return gelu(make, node.inputs[0], is_approximate=node.attributes.get_string("approximate") == "tanh")


def _rms_normalization(make: Make, node: ir.Node, rank: int) -> ir.Value:
    x, scale = node.inputs
    mean = make("ReduceMean", make("Pow", x, _real(2)), axes=[*range(node.attributes.get_int("axis", -1) % rank, rank)])
    root = make("Sqrt", make("Add", mean, _real(node.attributes.get_float("epsilon", 1e-5))))
    return make("Mul", make("Div", x, root), scale)


_RECIPES: dict[str, Recipe] = {"Gelu": _gelu, "RMSNormalization": _rms_normalization, "Swish": swish}
