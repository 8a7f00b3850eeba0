"""Arithmetic with broadcasting."""

import itertools
import math
from functools import partial

import numpy as np

from npumake.graph.model import Node, Shape
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import expanded
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.tensors import MAX_AXES, Stored, fitted

FINEST_SUM = 2**-13
"""TFLite's kernels abort where a sum's step is a much smaller part of an operand's than this."""


def combined(op: str, left: Stored, right: Stored, grid: Grid) -> Stored:
    """An operator on two tensors of the same number of axes."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    if op in ("MAXIMUM", "MINIMUM"):
        left, right = left.on(grid), right.on(grid)
    elif 16 in (left.grid.bits, right.grid.bits) and 8 in (left.grid.bits, right.grid.bits):
        left, right = left.widened(), right.widened()
    if len(shape) > MAX_AXES or not shape:
        return combined(op, *_with_fewer_axes(left, right, shape), grid).reshaped(shape)
    written = grid
    if grid.bits != left.grid.bits:
        written = Stored(shape, grid).widened().grid if grid.bits == 8 else grid
        left, right = left.widened(), right.widened()
    if op not in ("ADD", "SUB"):
        return left.then(op, right, shape=shape, grid=written).on(grid)
    finest = max(left.grid.scale, right.grid.scale) * FINEST_SUM
    written = written if written.scale >= finest else Grid(written.bits, finest, 0)
    return left.then(op, right, shape=shape, grid=written, potScaleInt16=False).on(grid)


def _with_fewer_axes(left: Stored, right: Stored, shape: Shape) -> tuple[Stored, Stored]:
    """Merges neighbouring axes that broadcast alike. Where that is not enough, both operands are expanded."""
    pairs = [pair for pair in zip(left.shape, right.shape, strict=True) if pair != (1, 1)] or [(1, 1)]
    groups = [list(group) for _, group in itertools.groupby(pairs, lambda pair: (pair[0] == 1, pair[1] == 1))]
    if len(groups) > MAX_AXES:
        return _with_fewer_axes(expanded(left, shape), expanded(right, shape), shape)
    first, second = ([math.prod(pair[side] for pair in group) for group in groups] for side in (0, 1))
    return left.reshaped(first), right.reshaped(second)


def scaled(x: Stored, factor: float, grid: Grid) -> Stored:
    return combined("MUL", x, fitted(np.full((1,) * len(x.shape), factor), x.grid.bits), grid)


def broadcast(op: str, left: Laid, right: Laid, grid: Grid) -> Laid:
    """An operator on two ONNX tensors, in the layout of the larger."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    left, right = (x.reshaped((1,) * (len(shape) - len(x.shape)) + x.shape) for x in (left, right))
    order = max(left, right, key=lambda x: (x.stored.integers is None, math.prod(x.shape))).order
    return Laid.of(combined(op, left.arranged(order), right.arranged(order), grid), shape, order)


def multiplied(x: Laid, factors: Array, grid: Grid) -> Laid:
    """`x` times constants that have no grid. Unless they are all alike, that takes 16 bits."""
    bits = x.stored.grid.bits if np.ptp(np.abs(factors)) == 0 else 16
    return broadcast("MUL", x, Laid.of(fitted(factors, bits)), grid)


def _write(op: str, writing: Writing, node: Node) -> Laid:
    if len(node.inputs) == 1:
        return writing.operand(node)
    return broadcast(op, writing.operand(node), writing.operand(node, 1), writing.grid(node))


_OPERATORS = {"Add": "ADD", "Max": "MAXIMUM", "Min": "MINIMUM", "Mul": "MUL", "Sub": "SUB"}
WRITERS: dict[str, Write] = {name: partial(_write, op) for name, op in _OPERATORS.items()}
