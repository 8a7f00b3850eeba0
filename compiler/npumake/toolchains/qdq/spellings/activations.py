"""Activations in terms of simpler ones, or of arithmetic."""

import math

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.toolchains.qdq.pairs import clips_nothing, effective_bounds
from npumake.toolchains.qdq.respelling import Speller

_TANH_REACH, _ERF_REACH = 6.0, 3.2
"""Past these, the functions are within one 16-bit step of 1."""
_ERF_BY_TANH = (1.12880, 0.10277)
"""tanh(a·x + b·x³) is within 0.0005 of erf(x)."""


def _times(speller: Speller, x: Tensor, gain: float) -> Tensor | ir.Value:
    return x if gain == 1 else speller.node("Mul", x, speller.reals(gain), grid=speller.like(x, gain))


def _ramp(speller: Speller, x: Tensor, alpha: float, beta: float) -> ir.Value:
    """The sum is clipped by its own grid."""
    return speller.node("Add", _times(speller, x, alpha), speller.reals(beta), grid=speller.span(1))


def hard_sigmoid_as_sum(speller: Speller, node: Node) -> ir.Value | None:
    (low, high), alpha = speller.ends(node.output), node.attributes.get("alpha", 0.2)
    if not alpha:
        return None
    ramp = _ramp(speller, node.inputs[0], alpha, node.attributes.get("beta", 0.5))
    return ramp if low >= 0 and high <= 1.002 else speller.node("Add", ramp, speller.zero(ramp))


def hard_swish_as_product(speller: Speller, node: Node) -> ir.Value:
    return speller.node("Mul", node.inputs[0], _ramp(speller, node.inputs[0], 1 / 6, 0.5))


def swish_as_product(speller: Speller, node: Node) -> ir.Value:
    argument = _times(speller, node.inputs[0], node.attributes.get("alpha", 1.0))
    return speller.node("Mul", node.inputs[0], speller.node("Sigmoid", argument, grid=speller.span(1)))


def rounding_as_sum(speller: Speller, node: Node, op: str = "Add") -> ir.Value | None:
    """A change of scale adds 0. onnxruntime would merge two pairs that touch, and leave a bias on the old scale."""
    old, new = speller.grid(node.inputs[0]), speller.grid(node.output)
    if old and new and old != new and old.bits == new.bits and (node.op == "Identity" or clips_nothing(node, new)):
        return speller.node(op, node.inputs[0], speller.zero(node.inputs[0]))
    return None


def rounding_as_difference(speller: Speller, node: Node) -> ir.Value | None:
    """A change of scale subtracts 0. Qualcomm's compiler gets a convolution wrong after an Add of 0 that rescales."""
    return rounding_as_sum(speller, node, "Sub")


def clip_by_comparisons(speller: Speller, node: Node) -> ir.Value | None:
    """Qualcomm's compiler drops a Clip after a convolution, as if the grid always did the clipping."""
    grid, x = speller.grid(node.output), node.inputs[0]
    result: ir.Value | None = None
    for name, bound in effective_bounds(node, grid).items() if grid else ():
        limit = speller.constant(np.array(bound, np.float32), grid)
        result = speller.node("Max" if name == "min" else "Min", result or x, limit, grid=grid)
    return result


def gelu_by_erf(speller: Speller, node: Node) -> ir.Value | None:
    """The approximation by Tanh is within 0.0005 of it, which is less than an 8-bit step."""
    return speller.node("Gelu", node.inputs[0]) if speller.bits == 8 and node.attributes else None


def mish(speller: Speller, node: Node) -> ir.Value:
    softplus = speller.node("Softplus", node.inputs[0], grid=speller.span(_TANH_REACH if speller.bits == 16 else 3.5))
    return speller.node("Mul", node.inputs[0], speller.node("Tanh", softplus, grid=speller.span(1)))


def selu(speller: Speller, node: Node) -> ir.Value:
    alpha, gamma = node.attributes.get("alpha", 1.6732632424), node.attributes.get("gamma", 1.0507009874)
    unscaled = speller.node("Elu", node.inputs[0], grid=speller.like(node.output, 1 / (gamma or 1)), alpha=alpha)
    return speller.node("Mul", unscaled, speller.reals(gamma))


def celu(speller: Speller, node: Node) -> ir.Value:
    alpha = node.attributes.get("alpha", 1.0)
    unscaled = speller.node(
        "Elu", _times(speller, node.inputs[0], 1 / alpha), grid=speller.like(node.output, 1 / alpha)
    )
    return unscaled if alpha == 1 else speller.node("Mul", unscaled, speller.reals(alpha))


def softsign(speller: Speller, node: Node) -> ir.Value:
    x, reach = node.inputs[0], max(map(abs, speller.ends(node.inputs[0])))
    size = speller.node("Abs", x, grid=speller.span(reach))
    return speller.node("Div", x, speller.node("Add", size, speller.reals(1), grid=speller.span(reach + 1)))


def erf_by_tanh(speller: Speller, node: Node) -> ir.Value:
    (first, third), reach = _ERF_BY_TANH, min(max(map(abs, speller.ends(node.inputs[0]))), _ERF_REACH)
    x, most = node.inputs[0], first + third * reach**2
    square = speller.node("Mul", x, x, grid=speller.span(reach**2))
    term = speller.node("Mul", square, speller.reals(third), grid=speller.span(third * reach**2))
    slope = speller.node("Add", term, speller.reals(first), grid=speller.span(most))
    limit = min(reach * most, _TANH_REACH if speller.bits == 16 else 3.5)
    return speller.node("Tanh", speller.node("Mul", x, slope, grid=speller.span(-limit, limit)))


def wide_logarithm(speller: Speller, node: Node) -> ir.Value | None:
    """Qualcomm's 16-bit kernel is right only where its result's grid holds the logarithm of every input step."""
    if not (grid := speller.grid(node.inputs[0])) or grid.bits == 8:
        return None
    reach = max(abs(math.log(grid.scale)), abs(math.log(grid.scale * 2**grid.bits))) + 1
    logarithm = speller.node("Log", node.inputs[0], grid=speller.span(-reach, reach))
    return speller.node("Sub", logarithm, speller.zero(logarithm))  # Not Add: see `rounding_as_difference`.


def wide_prelu(speller: Speller, node: Node) -> ir.Value | None:
    """Qualcomm's 16-bit kernel takes slopes only along what it makes the last axis."""
    x, slope = node.inputs
    if speller.bits == 8 or slope.size == np.prod(slope.shape[-1:]):
        return None
    low, high = speller.ends(x)
    above = speller.node("Relu", x, grid=speller.span(high))
    below = speller.node("Min", x, speller.zero(x), grid=speller.span(low))
    leaked = speller.node("Mul", below, slope, grid=speller.span(low * slope.array.min(), low * slope.array.max()))
    return speller.node("Add", above, leaked)
