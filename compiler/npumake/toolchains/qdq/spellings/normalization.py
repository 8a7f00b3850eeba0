"""Normalizations and softmaxes, over the axes and with the constants that NPUs' kernels take."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.qdq.respelling import Speller
from npumake.toolchains.qdq.style import SignedGrid


def over_last_axis(speller: Speller, node: Node) -> ir.Value | None:
    x, *constants = node.inputs
    axis = node.attributes.get("axis", -1) % len(x.shape)
    row, attributes = x.shape[axis:], node.attributes | {"axis": -1}
    if len(row) == 1 and all(each.shape == row for each in constants):
        return None
    flat = [speller.constant(_row_of(each, x, axis), speller.grid(each)) for each in constants]
    rows = speller.reshaped(x, 1, math.prod(x.shape[:axis]), math.prod(row))
    return speller.reshaped(speller.node(node.op, rows, *flat, grid=speller.grid(node.output), **attributes), *x.shape)


def with_all_arguments(speller: Speller, node: Node) -> ir.Value:
    """Rockchip's compiler knows no defaults for a LayerNormalization."""
    x, scale = node.inputs[:2]
    bias = node.input("B") or speller.reals(np.zeros(scale.shape))
    defaults: dict[str, Any] = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
    return speller.node(node.op, x, scale, bias, **defaults | node.attributes)


def softmax_of_few_axes(speller: Speller, node: Node) -> ir.Value | None:
    shape = node.output.shape
    if len(shape) <= 4:
        return None
    axis = node.attributes.get("axis", -1) % len(shape)
    columns = speller.reshaped(node.inputs[0], math.prod(shape[:axis]), shape[axis], 1, -1)
    return speller.reshaped(speller.node("Softmax", columns, grid=speller.grid(node.output), axis=1), *shape)


def _row_of(constant: Tensor, x: Tensor, axis: int) -> Array:
    return np.asarray(np.broadcast_to(constant.array, x.shape)[(0,) * axis].flatten())


def with_integer_bias(speller: Speller, node: Node) -> ir.Value | None:
    """The bias must have 32 bits, and a 16-bit scale must be symmetric."""
    x, scale = node.inputs[:2]
    source, grid = speller.grid(x), speller.grid(scale)
    if not (source and grid):
        return None
    if grid.bits == 16:
        grid = Grid(16, float(np.float32(np.abs(scale.array).max() / (2**15 - 1))) or 1.0, 0)
    bias = given.array if (given := node.input("B")) else np.zeros(scale.shape, np.float32)
    step = float(np.float32(max(source.scale * grid.scale, np.abs(bias).max() / 2**30)))
    constants = speller.constant(scale.array, grid), speller.constant(bias, SignedGrid(32, step, 0))
    return speller.node(node.op, x, *constants, **node.attributes)
