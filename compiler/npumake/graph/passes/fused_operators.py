"""Takes apart the operators that are several in one, most of which onnxruntime's optimizer writes."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.norms import normalized
from npumake.graph.passes.spelling import (
    Make,
    Recipe,
    attributes_of,
    inputs_of,
    refuse,
    required,
    shape_of,
    spell_out,
    weights_of,
)

_PARAMETERS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Elu": ("alpha",),
    "LeakyRelu": ("alpha",),
}
"""The activations that a fused layer may name, with their parameters in order."""


def spell_out_fused_operators(model: ir.Model) -> bool:
    """Rewrite fused operators with ONNX's plain ones, and return whether anything changed."""
    return spell_out(model, _RECIPES)


def _activated(make: Make, x: ir.Value, node: ir.Node) -> ir.Value:
    if not (op := node.attributes.get_string("activation")):
        return x
    refuse(**{f"the activation {op}": op not in _PARAMETERS})
    if op == "HardSwish":  # ONNX has it only from opset 14.
        return make("Mul", x, make("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    listed = dict(zip(_PARAMETERS[op], node.attributes.get_floats("activation_params", ()), strict=False))
    return make(op, x, **{name: node.attributes.get_float(f"activation_{name}") for name in _PARAMETERS[op]} | listed)


def fused_layer(make: Make, node: ir.Node, operands: Sequence[ir.Value | None], addend: ir.Value | None) -> ir.Value:
    """Make the Conv or Gemm that has a fused node's attributes, then the sum with `addend`, then its activation."""
    own = {name: each for name, each in attributes_of(node).items() if not name.startswith("activation")}
    y = make(node.op_type.removeprefix("Fused"), *filter(None, operands), **own)
    return _activated(make, make.plus(y, addend), node)


def _layer(make: Make, node: ir.Node, _: int) -> ir.Value:
    x, weights, bias, addend = inputs_of(node, 4)
    if bias is None and node.op_type == "FusedGemm" and make.opset < 11:  # Gemm then required one.
        bias = make.constant(0.0)
    return fused_layer(make, node, [x, weights, bias], addend)


def _product(make: Make, node: ir.Node, _: int) -> ir.Value:
    operands = []
    for side, x in zip("AB", required(node, 2), strict=True):
        order = [*range(len(shape_of(x)))]
        if node.attributes.get_int(f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if node.attributes.get_int(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        operands.append(make.transpose(x, *order))
    return make.scaled(make("MatMul", *operands), node.attributes.get_float("alpha", 1.0))


def _blockwise_product(make: Make, node: ir.Node, _: int) -> ir.Value:
    """MatMulNBits packs each column's integers from the low bits up, with a scale and a zero point for each block."""
    x, packed, scales, zero_points, groups, bias = inputs_of(node, 6)
    bits, rows, columns, block = (node.attributes.get_int(name, 4) for name in ("bits", "K", "N", "block_size"))
    refuse(g_idx=groups, weight_prepacked=node.attributes.get_int("weight_prepacked"), **{f"{bits} bits": 8 % bits})

    def unpacked(value: ir.Value | None) -> np.ndarray:
        array = weights_of(value).reshape(columns, -1, 1)
        whole = (array >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1) if array.dtype == np.uint8 else array
        return np.asarray(whole.reshape(columns, -1), np.float32)

    steps = weights_of(scales).reshape(columns, -1, 1)
    centres = unpacked(zero_points)[:, : steps.shape[1], None] if zero_points else 2 ** (bits - 1)
    weights = (unpacked(packed).reshape(columns, -1, block) - centres) * steps
    return make.plus(make("MatMul", x, weights.reshape(columns, -1)[:, :rows].T), bias)


def _gelu(make: Make, node: ir.Node, _: int) -> ir.Value:
    x = make.plus(next(required(node, 1)), inputs_of(node, 2)[1])
    return gelu(make, x, is_approximate=node.op_type == "FastGelu")


def gelu(make: Make, x: ir.Value | None, *, is_approximate: bool) -> ir.Value:
    """Spell out GELU by the error function or, approximately, by tanh."""
    if is_approximate:
        cubic = make("Add", x, make("Mul", make("Pow", x, 3.0), 0.044715))
        curve = make("Tanh", make("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = make("Erf", make("Div", x, math.sqrt(2)))
    return make("Mul", make("Mul", x, make("Add", curve, 1.0)), 0.5)


def swish(make: Make, node: ir.Node, _: int, default_alpha: float = 1.0) -> ir.Value:
    """Spell out x * sigmoid(alpha * x) of a node's first input."""
    (x,) = required(node, 1)
    return make("Mul", x, make("Sigmoid", make.scaled(x, node.attributes.get_float("alpha", default_alpha))))


def _skip_norm(make: Make, node: ir.Node, rank: int) -> list[ir.Value | None]:
    is_centred, (x, skip, gain) = node.op_type == "SkipLayerNormalization", required(node, 3)
    offset, bias = inputs_of(node, 5)[3:] if is_centred else (None, inputs_of(node, 4)[3])
    total = make("Add", make.plus(x, bias), skip)
    y = normalized(make, total, [rank - 1], node.attributes.get_float("epsilon", 1e-12), centred=is_centred)
    return [make.plus(make("Mul", y, gain), offset), None, None, total]


def _two_at_a_time(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    if len(operands := [*filter(None, node.inputs)]) <= 2:
        return None
    op = node.op_type if node.op_type in ("Max", "Min") else "Add"
    total = reduce(lambda a, b: make(op, a, b), operands)
    return make.scaled(total, 1 / len(operands) if node.op_type == "Mean" else 1)


def _by_a_vector(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    """The operator table's MatMul takes a vector only by a constant matrix."""
    a, b = required(node, 2)
    if b.shape is None or not (len(b.shape) == 1 or (rank == 1 and not (len(b.shape) == 2 and b.is_initializer()))):
        return None
    a, b = make.reshape(a, 1, -1) if rank == 1 else a, make.reshape(b, -1, 1) if len(b.shape) == 1 else b
    return make.reshape(make("MatMul", a, b), *shape_of(node.outputs[0]))


def _constant_product(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    """In the first step of an unrolled loop, the state is a constant, and only a Gemm's addend varies."""
    (a, b), addend, number = map(constant_of, node.inputs[:2]), inputs_of(node, 3)[2], node.attributes.get_float
    if a is None or b is None or addend is None:
        return None
    product = (a.T if node.attributes.get_int("transA") else a) @ (b.T if node.attributes.get_int("transB") else b)
    return make.plus(make.scaled(addend, number("beta", 1.0)), number("alpha", 1.0) * product)


_CONTRIBUTED: dict[str, Recipe] = {
    **dict.fromkeys(("FusedConv", "FusedGemm"), _layer),
    **dict.fromkeys(("FusedMatMul", "TransposeMatMul"), _product),
    **dict.fromkeys(("BiasGelu", "FastGelu", "Gelu"), _gelu),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_norm),
    "MatMulNBits": _blockwise_product,
    "QuickGelu": lambda make, node, rank: swish(make, node, rank, 1.702),
}
_RECIPES: dict[str, Recipe] = {
    **{f"com.microsoft.{op}": recipe for op, recipe in _CONTRIBUTED.items()},
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), _two_at_a_time),
    "Gemm": _constant_product,
    "MatMul": _by_a_vector,
}
