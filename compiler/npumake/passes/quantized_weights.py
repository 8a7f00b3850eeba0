"""Transposes and reshapes a quantized weight's integers, so that its layer reads DequantizeLinear directly."""

import numpy as np
import onnx_ir as ir

from npumake.numerics import Array
from npumake.passes.convert import constant_of, new_constant
from npumake.passes.transposes import order_of

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def is_quantized_weight(value: ir.Value) -> bool:
    node = value.producer()
    return bool(
        node and node.op_type == "DequantizeLinear" and all(v is None or v.is_initializer() for v in node.inputs)
    )


def move_quantized_weights(model: ir.Model) -> bool:
    """Returns whether anything changed."""
    changed = False
    for node in model.graph:
        if node.op_type in ("Transpose", *RESHAPES) and (weight := node.inputs[0]) and is_quantized_weight(weight):
            changed |= _move(model.graph, node, weight)
    return changed


def _move(graph: ir.Graph, node: ir.Node, weight: ir.Value) -> bool:
    """`node` becomes a DequantizeLinear of its own, since the weight may have other readers."""
    source, shape = weight.producer(), node.outputs[0].shape
    if source is None or shape is None or not shape.is_static() or source.attributes.get_int("block_size"):
        return False
    integers, scale = (np.asarray(constant_of(value)) for value in source.inputs[:2])

    def moved(array: Array) -> Array:
        return array.transpose(order_of(node)) if node.op_type == "Transpose" else array.reshape(shape.numpy())

    axis = None
    if scale.size > 1:
        channels: Array = np.indices(integers.shape, sparse=True)[source.attributes.get_int("axis", 1)]
        if (axis := _only_axis(moved(np.broadcast_to(channels, integers.shape)), scale.size)) is None:
            return False
    inputs = [new_constant(graph, f"{source.name}.x", np.ascontiguousarray(moved(integers))), *source.inputs[1:]]
    node.op_type, node.name = source.op_type, source.name
    node.attributes.clear()
    if axis is not None:
        node.attributes.add(ir.AttrInt64("axis", axis))
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)
    return True


def _only_axis(channels: Array, count: int) -> int | None:
    """The axis whose position is the channel's number, if there still is one."""
    positions = np.indices(channels.shape, sparse=True)
    return next(
        (a for a, size in enumerate(channels.shape) if size == count and (channels == positions[a]).all()), None
    )
