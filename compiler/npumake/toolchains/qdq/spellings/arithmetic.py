"""Differences, quotients and powers as sums and products."""

import math

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.toolchains.qdq.respelling import Speller
from npumake.toolchains.qdq.style import SignedGrid


def negation_as_product(speller: Speller, node: Node) -> ir.Value:
    return speller.node("Mul", node.inputs[0], speller.reals(-1))


def difference_as_sum(speller: Speller, node: Node) -> ir.Value:
    first, second = node.inputs
    grid = speller.like(second, -1)
    if second.is_constant:
        return speller.node("Add", first, speller.constant(np.asarray(-second.array), grid))
    return speller.node("Add", first, speller.node("Mul", second, speller.reals(-1), grid=grid))


def quotient_as_product(speller: Speller, node: Node) -> ir.Value | None:
    dividend, divisor = node.inputs
    if not (divisor.is_constant and divisor.array.all()):
        return None
    return speller.node("Mul", dividend, speller.reals(1 / divisor.array))


def minimum_as_maximum(speller: Speller, node: Node) -> ir.Value:
    negated = [
        speller.constant(np.asarray(-x.array), speller.like(x, -1))
        if x.is_constant
        else speller.node("Mul", x, speller.reals(-1), grid=speller.like(x, -1))
        for x in node.inputs
    ]
    return speller.node("Mul", speller.node("Max", *negated, grid=speller.like(node.output, -1)), speller.reals(-1))


def with_whole_operands(speller: Speller, node: Node) -> ir.Value | None:
    """Rockchip's compiler can crash where each operand is broadcast along some axis, or where there are five axes."""
    shape = node.output.shape
    if len(shape) <= 4 and any(x.size == node.output.size for x in node.inputs):
        return None
    merged = shape if len(shape) <= 4 else (1, math.prod(shape[:-2]), *shape[-2:])

    def whole(x: Tensor) -> ir.Value:
        if x.is_constant:
            array = x.array.reshape(()) if x.size == 1 else np.broadcast_to(x.array, shape).reshape(merged).copy()
            return speller.constant(array, speller.grid(x))
        expanded = x if x.size == node.output.size else speller.moved("Expand", x, speller.integers(*shape))
        return speller.reshaped(expanded, *merged)

    return speller.reshaped(speller.node(node.op, *map(whole, node.inputs), grid=speller.grid(node.output)), *shape)


def power(speller: Speller, node: Node) -> ir.Value | None:
    """A constant to a power is an Exp, and a square or a cube is a product."""
    base, exponent = node.inputs
    if base.is_constant and base.size == 1 and base.array.item() > 0 and base.array.item() != 1:
        gain = math.log(base.array.item())
        scaled = speller.node(
            "Mul", exponent, speller.reals(np.full(base.shape, gain)), grid=speller.like(exponent, gain)
        )
        return speller.node("Exp", scaled)
    if not (exponent.is_constant and base.shape == node.output.shape and exponent.array.item() in (2, 3)):
        return None
    square = speller.node("Mul", base, base, grid=speller.span(*(end**2 for end in speller.ends(base))))
    return square if exponent.array.item() == 2 else speller.node("Mul", square, base)


def signed_matrix_product(speller: Speller, node: Node) -> ir.Value | None:
    """Qualcomm's provider narrows a computed uint16 second operand to 8 bits. It leaves symmetric int16 alone."""
    if speller.bits != 16 or node.inputs[1].is_constant:
        return None
    first, second, result = (
        SignedGrid(16, float(np.float32(max(map(abs, speller.ends(tensor))) / (2**15 - 1))), 0)
        for tensor in (*node.inputs, node.output)
    )
    operands = [speller.node("Identity", x, grid=grid) for x, grid in zip(node.inputs, (first, second), strict=True)]
    return speller.node("Identity", speller.node("MatMul", *operands, grid=result))
