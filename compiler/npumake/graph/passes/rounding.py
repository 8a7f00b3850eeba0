"""Gives quantized activations one form: a QuantizeLinear whose only reader is a DequantizeLinear.

Such a pair rounds a float tensor, and the NPU stores that tensor as those very integers. What is left unpaired turns
the model's integer inputs and outputs into real numbers and back.
"""

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of, new_constant

_STORED = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16)
_SELECTING = (
    *("Clip", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "MaxPool", "Pad", "ReduceMax", "ReduceMin"),
    *("Reshape", "Resize", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
"""These pick among their inputs' values, so they give the same on integers as on what those stand for."""

Parameters = tuple[ir.Value | None, ir.Value | None]
"""A scale and a zero point."""


def pair_roundings(model: ir.Model) -> bool:
    """Give each quantized activation its own Quantize and Dequantize pair, and return whether anything changed."""
    graph = model.graph
    count = len(graph)
    for node in list(graph):
        if _selects_integers(node) and (parameters := _parameters_near(graph, node)):
            _select_reals(graph, node, parameters)
    for node in list(graph):
        if _is(node, "QuantizeLinear"):
            _pair(graph, node)
    return len(graph) > count


def _is(node: ir.Node | None, op: str) -> bool:
    return node is not None and (node.domain, node.op_type) == ("", op)


def _selects_integers(node: ir.Node) -> bool:
    if node.domain or node.op_type not in _SELECTING or node.inputs[0] is None or node.inputs[0].dtype not in _STORED:
        return False
    if node.op_type == "Pad" and node.attributes.get_string("mode", "constant") == "constant":
        return len(node.inputs) > 2 and node.inputs[2] is not None  # The integer 0 need not stand for 0.
    return node.op_type != "Resize" or node.attributes.get_string("mode", "nearest") == "nearest"


def _parameters_near(graph: ir.Graph, node: ir.Node) -> Parameters | None:
    """Find the scale and zero point with which a node's integers were made, or will be read."""
    stored = node.inputs[0]
    assert stored is not None and stored.dtype is not None
    near = [maker for maker in [stored.producer()] if maker and _is(maker, "QuantizeLinear")]
    onward = [node]
    for each in onward:
        near += [reader for reader in each.successors() if _is(reader, "DequantizeLinear")]
        onward += [reader for reader in each.successors() if _selects_integers(reader) and reader not in onward]
    for each in near:
        _, scale, zero_point = (*each.inputs, None)[:3]
        if (scales := constant_of(scale)) is not None and scales.size == 1 and scales.item() > 0:
            zero = np.zeros(scales.shape, stored.dtype.numpy())
            return scale, zero_point or new_constant(graph, f"{stored.name}.zero_point", zero)
    return None


def _select_reals(graph: ir.Graph, node: ir.Node, parameters: Parameters) -> None:
    kind = node.inputs[0].dtype if node.inputs[0] else None
    assert kind is not None
    for index, stored in enumerate(node.inputs):
        if stored is not None and stored.dtype == kind:
            real = _conversion("DequantizeLinear", stored, parameters, f"{node.name}.{index}.real")
            graph.insert_before(node, real)
            node.replace_input_with(index, real.outputs[0])
    for value in [each for each in node.outputs if each.dtype == kind]:
        again = _conversion("QuantizeLinear", None, parameters, str(value.name))
        again.outputs[0].dtype, again.outputs[0].shape = kind, value.shape
        graph.insert_after(node, again)
        value.replace_all_uses_with(again.outputs[0], replace_graph_outputs=True)
        value.name, value.type = f"{value.name}.exact", ir.TensorType(ir.DataType.FLOAT)
        again.replace_input_with(0, value)


def _pair(graph: ir.Graph, node: ir.Node) -> None:
    """Give each reader its own QuantizeLinear. Integer outputs come from a rounded tensor, as on the NPU."""
    x, stored, parameters = node.inputs[0], node.outputs[0], (node.inputs[1], (*node.inputs, None)[2])
    readers = [use.node for use in stored.uses() if _is(use.node, "DequantizeLinear") and use.idx == 0]
    leaves = stored.is_graph_output() or len(readers) < len(stored.uses())

    def twin(name: str) -> ir.Value:
        made = _conversion("QuantizeLinear", x, parameters, name, *node.attributes.values())
        graph.insert_before(node, made)
        return made.outputs[0]

    for number, reader in enumerate(readers if leaves else readers[1:]):
        reader.replace_input_with(0, twin(f"{stored.name}.{number}"))
    if leaves and x is not None and not _is(x.producer(), "DequantizeLinear"):
        layout = [each for name, each in node.attributes.items() if name in ("axis", "block_size")]
        real = _conversion("DequantizeLinear", twin(f"{stored.name}.npu"), parameters, f"{stored.name}.real", *layout)
        graph.insert_before(node, real)
        node.replace_input_with(0, real.outputs[0])


def _conversion(op: str, x: ir.Value | None, parameters: Parameters, name: str, *attributes: ir.Attr) -> ir.Node:
    return ir.Node("", op, [x, *filter(None, parameters)], attributes, outputs=[ir.Value(name=name)])
