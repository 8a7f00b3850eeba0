"""Activations and other functions of one value: by their kernel where there is one, and otherwise spelled out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.registry import operators
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.ops.arithmetic import broadcast, combined, multiplied, scaled
from npumake.toolchains.tflite.ramps import inverted, ramped
from npumake.toolchains.tflite.tensors import Stored, constant, symmetric
from npumake.toolchains.tflite.windows import mixed

PROBABILITIES = {8: Grid(8, 2**-8, -128), 16: Grid(16, 2**-15, 0)}
"""By width: the only grid that TFLite's LOGISTIC and SOFTMAX write."""
TANGENTS = {8: Grid(8, 2**-7, 0), 16: Grid(16, 2**-15, 0)}
"""The same for TANH."""
DIVISOR_SPAN = 1024
"""The ratio of a computed divisor's range to the least value that is inverted at once. A second step gains 16 more."""

Spell = Callable[[Node, Stored, Grid], Stored | None]
"""A node's result on this grid, or None where this way does not apply."""


def clipped(x: Stored, low: float, high: float) -> Stored:
    """A bound that the grid's own end already keeps costs nothing."""
    bounds, ends = (x.grid.integers(np.array(each)) for each in ((low, high), x.grid.ends))
    keeps_low, keeps_high = bounds == ends
    if low == 0 and high == 6 and not keeps_high:
        return x.then("RELU6")
    if low == 0 and not keeps_low:
        x, keeps_low = x.then("RELU"), True
    for op, bound, is_kept in (("MAXIMUM", low, keeps_low), ("MINIMUM", high, keeps_high)):
        x = x if is_kept else combined(op, x, constant(np.full((1,) * len(x.shape), bound), x.grid), x.grid)
    return x


def _clip(node: Node, x: Stored, grid: Grid) -> Stored:
    low, high = (float(np.ravel(node.argument(name, bound))[0]) for name, bound in (("min", -np.inf), ("max", np.inf)))
    floor, ceiling = grid.ends
    return clipped(x.on(grid), min(max(low, 2 * floor - 1), high), min(high, 2 * ceiling + 7))


def _gate(x: Stored, alpha: float, beta: float, grid: Grid) -> Stored:
    channels = x.shape[-1]
    return clipped(mixed(x, np.full((channels, 1), alpha), np.full(channels, beta), grid), 0, 1)


def _hard_swish(_: Node, x: Stored, grid: Grid) -> Stored:
    # TFLite's kernel takes only 8 bits, and no result whose step is below 1/128 of the input's.
    if x.grid.bits == 8 and x.grid.scale < 128 * grid.scale:
        return x.then("HARD_SWISH", grid=grid)
    return combined("MUL", x, _gate(x.widened(), 1 / 6, 0.5, symmetric(1.0)), grid)


def exponential(x: Stored, grid: Grid) -> Stored:
    """The 16-bit kernel interpolates in 512 pieces. Few should lie where the result is 0, and none bend at its top."""
    if x.grid.bits == 8:
        return x.then("EXP", grid=grid)
    roomy = symmetric(1.25 * max(grid.ends[1], grid.scale))
    reach = max(abs(math.log(end)) for end in (roomy.scale / 4, roomy.ends[1]))
    return (x.on(symmetric(reach)) if x.peak > 2 * reach else x).then("EXP", grid=roomy).on(grid)


def _swish(node: Node, x: Stored, grid: Grid) -> Stored | None:
    if node.attributes.get("alpha", 1.0) != 1:
        return None
    return combined("MUL", x, x.widened().then("LOGISTIC", grid=PROBABILITIES[16]), grid)


def _leaky(node: Node, x: Stored, grid: Grid) -> Stored | None:
    alpha = node.attributes.get("alpha", 0.01)
    return x.then("LEAKY_RELU", grid=grid, alpha=alpha) if 0 < alpha < 1 else None


def _square(node: Node, x: Stored, grid: Grid) -> Stored | None:
    exponent = node.inputs[1]
    return combined("MUL", x, x, grid) if exponent.is_constant and (exponent.array == 2).all() else None


def _narrow(op: str, x: Stored, grid: Grid, **options: Any) -> Stored | None:
    return x.then(op, grid=grid, **options) if x.grid.bits == 8 else None


_SPELLINGS: dict[str, Spell] = {
    "Abs": lambda _, x, grid: x.then("ABS", grid=grid),
    "Clip": _clip,
    "Elu": lambda node, x, grid: _narrow("ELU", x, grid) if node.attributes.get("alpha", 1.0) == 1 else None,
    "Exp": lambda _, x, grid: exponential(x, grid),
    "Gelu": lambda node, x, grid: _narrow("GELU", x, grid, approximate=node.attributes.get("approximate") == "tanh"),
    "HardSigmoid": lambda n, x, grid: _gate(x, n.attributes.get("alpha", 0.2), n.attributes.get("beta", 0.5), grid),
    "HardSwish": _hard_swish,
    "LeakyRelu": _leaky,
    "Log": lambda _, x, grid: _narrow("LOG", x, grid),
    "Neg": lambda _, x, grid: scaled(x, -1.0, grid),
    "Pow": _square,
    "Relu": lambda _, x, grid: clipped(x.on(grid), 0, np.inf),
    "Sigmoid": lambda _, x, __: x.then("LOGISTIC", grid=PROBABILITIES[x.grid.bits]),
    "Swish": _swish,
    "Tanh": lambda _, x, __: x.then("TANH", grid=TANGENTS[x.grid.bits]),
}


def _function(node: Node, points: Array) -> Array:
    pointwise = operators()[node.op].pointwise
    assert pointwise, "only functions of one value come here"
    return pointwise(node, *(tensor.array.reshape(()) if tensor.is_constant else points for tensor in node.inputs))


def _curve(writing: Writing, node: Node) -> Laid:
    grid, spell = writing.grid(node), _SPELLINGS.get(node.op, lambda *_: None)
    x = writing.written[node.operands[0]].reshaped(node.output.shape)
    return x.mapped(lambda stored: spell(node, stored, grid) or ramped(stored, partial(_function, node), grid))


def _prelu(writing: Writing, node: Node) -> Laid:
    x, slope, grid = writing.operand(node), writing.operand(node, 1), writing.grid(node)
    if grid.bits == 8 and 0 < len(x.shape) <= 4:
        slope, order = slope.reshaped((1,) * (len(x.shape) - len(slope.shape)) + slope.shape), x.order
        return Laid.of(x.arranged(order).then("PRELU", slope.arranged(order), grid=grid), x.shape, order)
    wide = Stored(x.shape, grid).widened().grid
    below = broadcast("MUL", x.mapped(lambda stored: clipped(stored, -np.inf, 0)), slope, wide)
    return broadcast("ADD", x.mapped(lambda stored: clipped(stored, 0, np.inf)), below, grid)


def _quotient(writing: Writing, node: Node) -> Laid:
    if node.inputs[1].is_constant:
        return multiplied(writing.operand(node), np.asarray(1 / node.inputs[1].array), writing.grid(node))
    if node.inputs[0].is_constant and node.inputs[0].size == 1:
        return _curve(writing, node)
    # Both sides are first multiplied by a rough inverse, which brings the divisor near to 1, where ramps are exact.
    dividend, divisor, grid = writing.operand(node), writing.operand(node, 1).mapped(Stored.widened), writing.grid(node)
    rough = divisor.mapped(partial(inverted, least=divisor.stored.peak / DIVISOR_SPAN))
    exact = broadcast("MUL", divisor, rough, symmetric(2.0)).mapped(partial(inverted, least=1 / 16))
    return broadcast("MUL", broadcast("MUL", dividend, rough, symmetric(2 * max(map(abs, grid.ends)))), exact, grid)


_RAMPED = "Atan Celu Cos Erf Mish Reciprocal Selu Sin Softplus Softsign Sqrt"
WRITERS: dict[str, Write] = {
    **dict.fromkeys((*_SPELLINGS, *_RAMPED.split()), _curve),
    "Div": _quotient,
    "PRelu": _prelu,
}
