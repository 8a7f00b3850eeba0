"""Undoes dynamic quantization. Its layers find a scale in each input, where an NPU's scales are calibrated.

A layer keeps the real values of its integer weights, and reads the tensor that the source would have rounded.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.spelling import Make, Recipe, attributes_of, inputs_of, made_by, spell_out, weights_of
from npumake.numerics import Array


def undo_dynamic_quantization(model: ir.Model) -> bool:
    """Rewrite what onnxruntime's `quantize_dynamic` writes with float layers, and return whether anything changed."""
    if changed := spell_out(model, _RECIPES, shapeless=True):
        RemoveUnusedNodesPass()(model)
    return changed


def _real(
    stored: ir.Value | None, scale: ir.Value | None, zero_point: ir.Value | None, spread: tuple[int, ...] = (-1,)
) -> ir.Value | Array | None:
    """Return what some integers stand for: real weights, whose scales take the shape `spread`, or a float tensor."""
    if rounding := made_by(stored, "DynamicQuantizeLinear"):
        return rounding.inputs[0] if [stored, scale, zero_point] == [*rounding.outputs] else None
    if any(constant_of(each) is None for each in (stored, scale, zero_point or scale)):
        return None
    centre = weights_of(zero_point).reshape(spread) if zero_point else 0
    return np.asarray((weights_of(stored).astype(np.float32) - centre) * weights_of(scale).reshape(spread))


def _rescaled(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    """Match Mul(Cast(layer), Mul(scale, scale)), where the layer is MatMulInteger or ConvInteger."""
    for result, factor in (node.inputs, node.inputs[::-1]):
        cast, scales = made_by(result, "Cast"), made_by(factor, "Mul")
        if not (cast and scales and (layer := made_by(cast.inputs[0], "MatMulInteger", "ConvInteger"))):
            continue
        x, w, x_zero, w_zero = inputs_of(layer, 4)
        op = layer.op_type.removesuffix("Integer")
        spread = (-1,) if op == "MatMul" else (-1, *[1] * (weights_of(w).ndim - 1))
        for x_scale, w_scale in (scales.inputs, scales.inputs[::-1]):
            if made_by(x, "DynamicQuantizeLinear") and (source := _real(x, x_scale, x_zero)) is not None:
                weights, make.named_after = _real(w, w_scale, w_zero, spread), layer
                return None if weights is None else make(op, source, weights, **attributes_of(layer))
    return None


def _product(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    if node.op_type == "DynamicQuantizeMatMul":
        source, w, w_scale, w_zero, bias = inputs_of(node, 5)
        operands = [source, _real(w, w_scale, w_zero)]
    else:
        x, w, x_scale, w_scale, x_zero, w_zero, bias = inputs_of(node, 7)
        operands = [_real(x, x_scale, x_zero), _real(w, w_scale, w_zero)]
    return None if any(each is None for each in operands) else make.plus(make("MatMul", *operands), bias)


def _like(make: Make, domain: str, op: str, inputs: list[ir.Value | None]) -> list[ir.Value]:
    """Add a node with the attributes and the outputs of the one that it replaces."""
    name, attributes = f"{make.old.name}.{op}", [*make.old.attributes.values()]
    outputs = [ir.Value(name=f"{name}_{index}") for index in range(len(make.old.outputs))]
    return [*make.add(ir.Node(domain, op, inputs, attributes, outputs=outputs, name=name)).outputs]


def _lstm(make: Make, node: ir.Node, _: int) -> list[ir.Value] | None:
    """DynamicQuantizeLSTM has its weights transposed, with scales by direction or by direction and output."""
    x, w, r, *others, w_scale, w_zero, r_scale, r_zero = inputs_of(node, 12)
    spread = (len(weights_of(w)), 1, -1)
    matrices = [_real(*each, spread) for each in ((w, w_scale, w_zero), (r, r_scale, r_zero))]
    constants = [make.constant(each.swapaxes(1, 2)) for each in matrices if isinstance(each, np.ndarray)]
    return _like(make, "", "LSTM", [x, *constants, *others]) if len(constants) == 2 else None


def _attention(make: Make, node: ir.Node, _: int) -> list[ir.Value] | None:
    x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, past = inputs_of(node, 9)
    source, weights = _real(x, x_scale, x_zero), _real(w, w_scale, w_zero)
    if not (isinstance(source, ir.Value) and isinstance(weights, np.ndarray)):
        return None
    return _like(make, node.domain, "Attention", [source, make.constant(weights), bias, mask, past])


_RECIPES: dict[str, Recipe] = {
    "Mul": _rescaled,
    "com.microsoft.DynamicQuantizeLSTM": _lstm,
    "com.microsoft.DynamicQuantizeMatMul": _product,
    "com.microsoft.MatMulIntegerToFloat": _product,
    "com.microsoft.QAttention": _attention,
}
