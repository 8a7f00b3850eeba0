"""Carries a gradient back through each NPU operator."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.encodings import data_of
from npumake.lowering.ops.padding import pad_widths
from npumake.lowering.ops.reductions import reduced_axes
from npumake.lowering.ops.softmax import row_axes
from npumake.lowering.registry import operators
from npumake.lowering.windows import kernel_of
from npumake.numerics import Array
from npumake.quantize.per_tensor.moves import RESHAPING, moved

Backward = Callable[[Node, Sequence[Array], Array, Array], Sequence[Array]]
"""From a node, its inputs, its result and the gradient of that, to the gradients of its first inputs."""
_Index = tuple[Any, ...]
_TABLE_POINTS = 4096
_MOST_VALUES_BY_TAP = 1 << 22


def backward(node: Node, inputs: Sequence[Array], result: Array, gradients: Sequence[Array]) -> Sequence[Array]:
    """The gradients of the node's first inputs, from those of its outputs. Broadcast axes are not yet summed."""
    if node.op in _RULES:
        return _RULES[node.op](node, inputs, result, gradients[0])
    if operators()[node.op].moves_data:
        return _moving(node, gradients)
    return [gradients[0] * _slopes(node, inputs, index) for index in range(len(inputs))]


def _moving(node: Node, gradients: Sequence[Array]) -> list[Array]:
    data = data_of(node)
    if node.op in RESHAPING:
        return [gradients[0].reshape(data[0].shape)]
    if node.op == "Transpose":
        return [gradients[0].transpose(np.argsort(node.attributes.get("perm") or range(gradients[0].ndim)[::-1]))]
    if node.op == "Concat" and all(tensor.size for tensor in data):
        axis = node.attributes.get("axis", 1)
        return np.split(gradients[0], np.cumsum([tensor.shape[axis] for tensor in data[:-1]], dtype=int), axis)
    ends = np.cumsum([tensor.size for tensor in data])
    numbers = [np.arange(end - t.size, end, dtype=np.int32).reshape(t.shape) for t, end in zip(data, ends, strict=True)]
    pairs = zip(moved(node, numbers), gradients, strict=True)
    total = np.zeros(ends[-1], np.float32)
    for where, each in pairs:
        np.add.at(total, where.ravel(), each.ravel())
    return [part.reshape(tensor.shape) for part, tensor in zip(np.split(total, ends[:-1]), data, strict=True)]


def _slopes(node: Node, inputs: Sequence[Array], index: int) -> Array:
    """A pointwise operator's slopes by one input. Those of a large map are read from a table."""
    pointwise, x = operators()[node.op].pointwise, inputs[index]
    assert pointwise is not None
    if node.inputs[index].is_constant:
        return np.zeros((), np.float32)

    def at(points: Array) -> Array:
        nudge = 1e-4 * np.abs(points) + 1e-12
        above, below = (pointwise(node, *inputs[:index], points + d, *inputs[index + 1 :]) for d in (nudge, -nudge))
        return np.asarray((above - below) / (2 * nudge), np.float32)

    low, high = float(x.min()), float(x.max())
    is_smooth = len(inputs) == 1 and node.op not in ("Log", "Reciprocal", "Sqrt") and 0 < high - low < 1000
    if x.size < 4 * _TABLE_POINTS or not is_smooth:
        return at(x.astype(np.float64))
    places = ((x - low) * ((_TABLE_POINTS - 1) / (high - low)) + 0.5).astype(np.intp)
    return at(np.linspace(low, high, _TABLE_POINTS)).take(places, mode="clip")


def _geometry(node: Node) -> tuple[list[int], list[int], list[int]]:
    rank = len(kernel_of(node))
    strides, dilations = (node.attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    return strides, dilations, (node.attributes.get("pads") or [0] * rank)[:rank]


def _taps(node: Node, dense: Sequence[int], sparse: Sequence[int]) -> Iterator[tuple[_Index, _Index, _Index]]:
    """For each tap of a window: its place in the kernel, and the slices of the two maps that it joins.

    The `dense` map is the one that the window slides over, and the `sparse` one has a value for each stop.
    """
    for tap in itertools.product(*map(range, kernel_of(node))):
        slid, stops = [], []
        for k, stride, dilation, pad, size, count in zip(tap, *_geometry(node), dense[2:], sparse[2:], strict=True):
            offset = k * dilation - pad
            first, end = max(-(offset // stride), 0), min((size - 1 - offset) // stride + 1, count)
            slid.append(slice(first * stride + offset, (end - 1) * stride + offset + 1, stride))
            stops.append(slice(first, end))
        if all(each.start < each.stop for each in stops):
            yield (..., *tap), (..., *slid), (..., *stops)


def _mixed(weights: Array, maps: Array) -> Array:
    """Multiply each group of channels by its matrix. `weights` is [group, result channel, channel]."""
    groups, results, channels = weights.shape
    grouped = maps.reshape(len(maps), groups, channels, -1)
    mixed = weights * grouped if channels == 1 else weights @ grouped
    return np.asarray(mixed.reshape(len(maps), groups * results, *maps.shape[2:]))


def _convolution(node: Node, inputs: Sequence[Array], _: Array, gradient: Array) -> list[Array]:
    x, weights, groups = inputs[0], inputs[1], node.attributes.get("group", 1)
    found, grouped = np.zeros_like(x), weights.reshape(groups, -1, *weights.shape[1:])
    fits = gradient.size * weights[0].size // grouped.shape[1] <= _MOST_VALUES_BY_TAP
    if node.op == "Conv" and grouped.shape[1] > 1 and fits:  # One product for all taps reads the weights as they lie.
        by_tap = _mixed(grouped.reshape(*grouped.shape[:2], -1).swapaxes(1, 2), gradient)
        by_tap = by_tap.reshape(*x.shape[:2], *weights.shape[2:], *gradient.shape[2:])
        for tap, slid, stops in _taps(node, x.shape, gradient.shape):
            found[slid] += by_tap[*tap, *stops[1:]]
    elif node.op == "Conv":
        for tap, slid, stops in _taps(node, x.shape, gradient.shape):
            found[slid] += _mixed(np.ascontiguousarray(grouped[tap].swapaxes(1, 2)), gradient)[stops]
    else:
        for tap, slid, stops in _taps(node, gradient.shape, x.shape):
            found[stops] += _mixed(np.ascontiguousarray(grouped[tap]), gradient[slid])
    return [found]


def _pool(node: Node, inputs: Sequence[Array], result: Array, gradient: Array) -> list[Array]:
    x, found, taps = inputs[0], np.zeros_like(inputs[0]), math.prod(kernel_of(node))
    left = gradient.copy()
    for _, slid, stops in _taps(node, x.shape, gradient.shape):
        taken = left[stops] * (x[slid] == result[stops]) if node.op == "MaxPool" else gradient[stops] / taps
        found[slid] += taken
        left[stops] -= taken  # Of equal maxima, only the first takes it.
    return [found]


def _product(node: Node, inputs: Sequence[Array], _: Array, gradient: Array) -> list[Array]:
    flips = [bool(node.attributes.get(name)) for name in ("transA", "transB")]
    a, b = (np.atleast_2d(each).swapaxes(-1, -2) if flip else np.atleast_2d(each) for each, flip in zip(inputs, flips))  # noqa: B905
    alpha, beta = (np.float32(node.attributes.get(name, 1)) for name in ("alpha", "beta"))
    g, zero = np.atleast_2d(gradient if alpha == 1 else gradient * alpha), np.zeros((1, 1), np.float32)
    found = (
        zero if node.inputs[0].is_constant else g @ b.swapaxes(-1, -2),
        zero if node.inputs[1].is_constant else a.swapaxes(-1, -2) @ g,
    )
    turned = [each.swapaxes(-1, -2) if flip else each for each, flip in zip(found, flips, strict=True)]
    return [*turned, gradient if beta == 1 else gradient * beta]


def _reduction(node: Node, inputs: Sequence[Array], result: Array, gradient: Array) -> list[Array]:
    x, axes = inputs[0], reduced_axes(node)
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if "Max" in node.op or "Min" in node.op:
        return [gradient.reshape(kept) * (x == result.reshape(kept))]
    share = result.size / x.size if node.op in ("GlobalAveragePool", "ReduceMean") else 1
    slopes = np.sign(x) if node.op == "ReduceL1" else 2 * x if node.op == "ReduceSumSquare" else np.float32(share)
    return [np.broadcast_to(gradient.reshape(kept) * slopes, x.shape)]


def _softmax(node: Node, _: Sequence[Array], result: Array, gradient: Array) -> list[Array]:
    return [result * (gradient - (gradient * result).sum(tuple(row_axes(node)), keepdims=True))]


def _normalization(node: Node, inputs: Sequence[Array], _: Array, gradient: Array) -> list[Array]:
    x, scaled = inputs[0], gradient * inputs[1]
    axes = tuple(range(node.attributes.get("axis", -1) % x.ndim, x.ndim))
    if node.op == "LayerNormalization":
        x, scaled = x - x.mean(axes, keepdims=True), scaled - scaled.mean(axes, keepdims=True)
    power = np.square(x).mean(axes, keepdims=True) + node.attributes.get("epsilon", 1e-5)
    return [(scaled - x * (scaled * x).mean(axes, keepdims=True) / power) / np.sqrt(power)]


def _batch_norm(node: Node, inputs: Sequence[Array], _: Array, gradient: Array) -> list[Array]:
    gain = inputs[1] / np.sqrt(inputs[4] + node.attributes.get("epsilon", 1e-5))
    return [gradient * gain.reshape(-1, *[1] * (gradient.ndim - 2))]


def _resize(node: Node, inputs: Sequence[Array], _: Array, gradient: Array) -> list[Array]:
    """Each result is taken to come from the nearest input alone."""
    for axis, (size, count) in enumerate(zip(inputs[0].shape, node.output.shape, strict=True)):
        if size != count:
            picks = (np.arange(count) * size // count == np.arange(size)[:, None]).astype(np.float32)
            gradient = np.moveaxis(np.tensordot(picks, gradient, (1, axis)), 0, axis)
    return [gradient]


def _pad(node: Node, _: Sequence[Array], __: Array, gradient: Array) -> list[Array]:
    for axis, *widths in pad_widths(node):
        inner = gradient.take(range(max(widths[0], 0), gradient.shape[axis] - max(widths[1], 0)), axis)
        gradient = np.pad(inner, [[max(-w, 0) * (each == axis) for w in widths] for each in range(inner.ndim)])
    return [gradient]


_RULES: dict[str, Backward] = {
    "Add": lambda _, x, y, g: [g, g],
    "Sub": lambda _, x, y, g: [g, -g],
    "Mul": lambda _, x, y, g: [g * x[1], g * x[0]],
    "Div": lambda _, x, y, g: [g / x[1], -g * y / x[1]],
    "Relu": lambda _, x, y, g: [g * (y > 0)],
    "Clip": lambda _, x, y, g: [g * (y == x[0])],
    "Sigmoid": lambda _, x, y, g: [g * y * (1 - y)],
    "Softmax": _softmax,
    "BatchNormalization": _batch_norm,
    "Pad": _pad,
    **dict.fromkeys(CONVERSIONS, lambda _, x, y, g: [g]),
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("Gemm", "MatMul"), _product),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _normalization),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **{op: _reduction for op in operators() if op.startswith(("Reduce", "Global"))},
}
