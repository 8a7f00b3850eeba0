"""Reductions and global pools."""

import math
from collections.abc import Callable
from functools import partial

from npumake.graph.model import Node
from npumake.lowering.ops.reductions import reduced_axes
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import around, padded
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.ops.arithmetic import combined, scaled
from npumake.toolchains.tflite.tensors import Stored, resized, sizes, symmetric

MAX_REDUCED_LENGTH = 4096
MAX_AVERAGED = 2**16
"""The most values in one 16-bit mean."""


def _along(op: str, grid: Grid, x: Stored, axis: int) -> Stored:
    source = around(x, axis)
    y = source.then(op, sizes([2]), shape=resized(source.shape, 2, 1), grid=grid, keepDims=True)
    return y.reshaped(resized(x.shape, axis, 1))


def _mean_along(grid: Grid, x: Stored, axis: int) -> Stored:
    """An axis that is too long is filled up with zeros, and averaged in two steps."""
    if (length := x.shape[axis]) <= MAX_REDUCED_LENGTH:
        return _along("MEAN", grid, x, axis)
    count = math.ceil(length / MAX_REDUCED_LENGTH)
    each, (_, outer, _, inner) = math.ceil(length / count), around(x, axis).shape
    filled = padded(around(x.widened(), axis), [(0, 0), (0, 0), (0, count * each - length), (0, 0)])
    parts = _along("MEAN", filled.grid, filled.reshaped((outer * count, each, inner)), 1)
    whole = _mean_along(filled.grid, parts.reshaped((outer, count, inner)), 1)
    return scaled(whole, count * each / length, grid).reshaped(resized(x.shape, axis, 1))


def extreme(op: str, x: Laid, axes: list[int]) -> Laid:
    """REDUCE_MAX or REDUCE_MIN. The axes stay, with size 1."""
    for axis in axes:
        x = x.along(axis, partial(_along, op, x.stored.grid)) if x.shape[axis] > 1 else x
    return x


def mean(x: Laid, axes: list[int], grid: Grid) -> Laid:
    """The axes stay, with size 1. All but a map's height and width are averaged one at a time, in 16 bits."""
    axes, order = [axis for axis in axes if x.shape[axis] > 1], x.order
    if len(axes) == 2 and x.stored.grid.bits == grid.bits:
        first, second = sorted(map(order.index, axes))
        stored = x.arranged(order)
        pixels, channels = (stored.shape[first], stored.shape[second]), math.prod(stored.shape[second + 1 :])
        if (
            math.prod(stored.shape[: second + 1]) == math.prod(pixels) <= MAX_AVERAGED
            and max(pixels) <= MAX_REDUCED_LENGTH
        ):
            source = stored.reshaped((1, *pixels, channels))
            y = source.then("MEAN", sizes([1, 2]), shape=(1, 1, 1, channels), grid=grid, keepDims=True)
            return Laid.of(y, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), order)
    if len(axes) > 1 or x.stored.grid.bits != grid.bits:
        x = x.mapped(Stored.widened)
    for axis in axes:
        is_final = axis == axes[-1] and x.stored.grid.bits == grid.bits
        x = x.along(axis, partial(_mean_along, grid if is_final else x.stored.grid))
    return x.mapped(lambda stored: stored.on(grid))


def squared(x: Stored, most: float = math.inf) -> Stored:
    return combined("MUL", x, x, symmetric(min(x.peak**2, most)))


def _write_mean(writing: Writing, node: Node) -> Laid:
    return mean(writing.operand(node), reduced_axes(node), writing.grid(node)).reshaped(node.output.shape)


def _write_extreme(op: str, writing: Writing, node: Node) -> Laid:
    return extreme(op, writing.operand(node), reduced_axes(node)).reshaped(node.output.shape)


_TERMS: dict[str, Callable[[Stored, Grid], Stored]] = {
    "ReduceL1": lambda x, _: x.widened().then("ABS"),
    "ReduceSum": lambda x, _: x.widened(),
    "ReduceSumSquare": lambda x, grid: squared(x, grid.ends[1]),
}
"""By operator: what is summed, from its input and the grid of its result."""


def total(x: Laid, axes: list[int], grid: Grid) -> Laid:
    count = math.prod(x.shape[axis] for axis in axes)
    average = mean(x, axes, symmetric(max(map(abs, grid.ends)) / count))
    return average.mapped(lambda stored: scaled(stored, count, grid))


def _write_sum(writing: Writing, node: Node) -> Laid:
    terms = writing.operand(node).mapped(lambda stored: _TERMS[node.op](stored, writing.grid(node)))
    return total(terms, reduced_axes(node), writing.grid(node)).reshaped(node.output.shape)


WRITERS: dict[str, Write] = {
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), _write_mean),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), partial(_write_extreme, "REDUCE_MAX")),
    "ReduceMin": partial(_write_extreme, "REDUCE_MIN"),
    **dict.fromkeys(_TERMS, _write_sum),
}
