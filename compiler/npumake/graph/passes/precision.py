"""Computes float16 models in float32. Their inputs and outputs keep their types."""

import numpy as np
import onnx_ir as ir

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widen_float16(model: ir.Model) -> bool:
    """Convert float16 to float32 throughout, and return whether the model had any."""
    graph = model.graph
    inputs = [value for value in graph.inputs if value.dtype == _HALF]
    outputs = [(i, v) for i, v in enumerate(graph.outputs) if v.dtype == _HALF and v.producer()]
    values = [value for node in graph.all_nodes() for value in node.outputs]
    for each in model.graphs():
        values += [*each.initializers.values(), *(each.inputs if each is not graph else ())]
    found = False
    for value in values:
        if value.const_value is not None and value.const_value.dtype == _HALF:
            value.const_value, value.dtype = _widened(value.const_value), _HALF
        if value.dtype == _HALF:
            value.dtype, found = _FLOAT, True
    for node in graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.as_tensor().dtype == _HALF:
                node.attributes.add(ir.AttrTensor(name, _widened(attribute.as_tensor())))
            elif name in ("to", "dtype") and attribute.value == _HALF:
                node.attributes.add(ir.AttrInt64(name, _FLOAT))

    for value in inputs:
        wide = ir.val(f"{value.name}.float32", _FLOAT, value.shape)
        for use in list(value.uses()):
            use.node.replace_input_with(use.idx, wide)
        graph.insert_before(graph[0], _cast(value, wide))
    for index, wide in outputs:
        graph.outputs[index] = half = ir.val(wide.name, _HALF, wide.shape)
        wide.name = f"{wide.name}.float32"
        graph.append(_cast(wide, half))
    return found


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _cast(source: ir.Value, result: ir.Value) -> ir.Node:
    return ir.node("Cast", [source], {"to": int(result.dtype or 0)}, outputs=[result], name=f"{result.name}.cast")
