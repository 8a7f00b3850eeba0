"""Shape inference from scratch, since exporters leave shapes that are stale or tied to other input sizes."""

import onnx
import onnx_ir as ir
from onnx import numpy_helper
from onnx_ir.passes.common import ShapeInferencePass

from npumake.graph.passes.convert import constant_of
from npumake.graph.storage import is_weight

MEASURED = "npumake.measured_shape"
"""The key, in a value's `meta`, of a shape that ONNX cannot infer and that a run has shown."""


def infer_shapes(model: ir.Model) -> None:
    """Infer every shape afresh. The source's own are kept only for operators that ONNX has no inference for."""
    for node in model.graph.all_nodes():
        if onnx.defs.has(node.op_type, node.domain):
            for value in node.outputs:
                value.shape = ir.Shape(value.meta[MEASURED]) if MEASURED in value.meta else None
    ShapeInferencePass(check_type=False, strict_mode=False)(model)


def infer_outputs(node: ir.Node, opset: int) -> None:
    """Infer the types and shapes of a new node of ONNX's own, if those of its inputs are known."""
    types, data = {}, {}
    for value in filter(None, node.inputs):
        if value.dtype is None:
            return
        name = str(value.name)
        dims = None if value.shape is None else [d if isinstance(d, int) else None for d in value.shape.dims]
        types[name] = onnx.helper.make_tensor_type_proto(value.dtype, dims)
        if (array := constant_of(value)) is not None and not is_weight(array.dtype, array.size):
            data[name] = numpy_helper.from_array(array, name)
    schema, opsets = onnx.defs.get_schema(node.op_type, opset), [onnx.helper.make_opsetid("", opset)]
    inferred = onnx.shape_inference.infer_node_outputs(schema, ir.to_proto(node), types, data, opset_imports=opsets)
    for value in node.outputs:
        if kind := inferred.get(str(value.name)):
            value.type = ir.serde.deserialize_type_proto_for_type(kind)
            value.shape = ir.serde.deserialize_type_proto_for_shape(kind)


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    return tuple(value.shape.numpy()) if value and value.shape is not None and value.shape.is_static() else None
