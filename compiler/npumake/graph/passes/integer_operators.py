"""Spells out operators on integers, as DequantizeLinear, the float operator, and QuantizeLinear."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from npumake.graph.passes.convert import constant_of

_CONTRIBUTED = "com.microsoft"
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


class _Form(NamedTuple):
    """Where an integer operator has its operands among its inputs. A scale and a zero point follow each."""

    op: str
    operands: Sequence[int]
    result_scale: int
    bias: int | None = None


_FORMS = {
    "QLinearConv": _Form("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _Form("MatMul", (0, 3), 6),
    "QGemm": _Form("Gemm", (0, 3), 7, bias=6),
    "QLinearConcat": _Form("Concat", range(2, 1 << 20, 3), 0),
    **{f"QLinear{op}": _Form(op, (0, 3), 6) for op in ("Add", "Mul")},
    **{
        f"QLinear{op}": _Form(op, (0,), 3)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def spell_out_integer_operators(model: ir.Model) -> None:
    """Rewrite ONNX's and onnxruntime's integer operators in QDQ form. One that has none stays, for the CPU."""
    opset = model.opset_imports[""]
    for node in list(model.graph):
        if node.domain == _CONTRIBUTED and node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            zero_point = _input(node, 2)
            if opset >= 21 or (opset >= 13 and zero_point is not None and zero_point.dtype in _BYTES):
                node.domain = ""
        elif node.domain in ("", _CONTRIBUTED) and (form := _FORMS.get(node.op_type)) and _fits(node, form, opset):
            _spell_out(model.graph, node, form)


def _input(node: ir.Node, index: int | None) -> ir.Value | None:
    return node.inputs[index] if index is not None and index < len(node.inputs) else None


def _fits(node: ir.Node, form: _Form, opset: int) -> bool:
    scale, zero_point = _input(node, form.result_scale), _input(node, form.result_scale + 1)
    by_rows = form.op in ("Gemm", "MatMul") and (rows := constant_of(node.inputs[1])) is not None and rows.size > 1
    same_softmax = (node.attributes.get_int("opset", opset) >= 13) == (opset >= 13)
    typed = scale is None or zero_point is not None
    return typed and same_softmax and not by_rows and not node.attributes.get_int("channels_last")


def _spell_out(graph: ir.Graph, node: ir.Node, form: _Form) -> None:
    result, made = node.outputs[0], list[ir.Node]()

    def add(op: str, *inputs: ir.Value | None, **attributes: int) -> ir.Value:
        name = f"{node.name}.{op}_{len(made)}"
        made.append(ir.node(op, inputs, attributes, outputs=[ir.Value(name=f"{name}.output")], name=name))
        return made[-1].outputs[0]

    def real(stored: ir.Value | None, scale: ir.Value | None, zero_point: ir.Value | None, axis: int) -> ir.Value:
        is_single = (scales := constant_of(scale)) is not None and scales.size == 1
        return add("DequantizeLinear", stored, scale, zero_point, **({} if is_single else {"axis": axis}))

    outputs_axis = 0 if form.op == "Conv" or node.attributes.get_int("transB") else -1
    operands = [
        real(node.inputs[first], node.inputs[first + 1], _input(node, first + 2), outputs_axis)
        for first in form.operands[: len(node.inputs)]
        if first < len(node.inputs)
    ]
    attributes = {name: each for name, each in node.attributes.items() if name not in ("channels_last", "opset")}
    if bias := _input(node, form.bias):
        operands.append(real(bias, add("Mul", node.inputs[1], node.inputs[4]), None, -1))
        if "alpha" in attributes:  # The bias joins the integer sum, before that is scaled.
            attributes["beta"] = ir.AttrFloat32("beta", attributes["alpha"].as_float())
    if form.op == "Softmax":
        attributes.setdefault("axis", ir.AttrInt64("axis", -1))
    last = add(form.op, *operands)
    made[-1].name = node.name
    made[-1].attributes.update(attributes)
    if scale := _input(node, form.result_scale):
        last = add("QuantizeLinear", last, scale, node.inputs[form.result_scale + 1])
    ir.convenience.replace_nodes_and_values(graph, node, [node], made, [result], [last])
