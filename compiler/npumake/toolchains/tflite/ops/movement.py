"""The operators that only move, pick, repeat or pad values."""

import math
from functools import partial

import numpy as np

from npumake.graph.model import Node, Tensor
from npumake.lowering.encodings import fill_of
from npumake.lowering.ops.shapes import block_moves
from npumake.toolchains.rewrites.movement import PICKS, RESHAPES, axis_of, order_of, widths_by_axis
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import expanded, joined, padded
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.resampling import taken
from npumake.toolchains.tflite.tensors import Stored, resized


def _picked(writing: Writing, node: Node, output: Tensor) -> Laid:
    x = writing.operand(node)
    for axis, positions in PICKS[node.op](node, output).items():
        x = taken(x, axis, positions)
    return x.reshaped(output.shape)


def _concat(writing: Writing, node: Node) -> Laid:
    parts = [writing.operand(node, index) for index, tensor in enumerate(node.inputs) if tensor.size]
    orders = dict.fromkeys(part.order for part in parts if part.stored.integers is None)
    order = max(orders, key=lambda each: sum(math.prod(part.shape) for part in parts if part.lies_in(each)))
    stored = [part.arranged(order).on(writing.grid(node)) for part in parts]
    return Laid.of(joined(stored, order.index(axis_of(node))), node.output.shape, order)


def _pad(writing: Writing, node: Node) -> Laid:
    x, widths, mode = writing.operand(node), widths_by_axis(node), node.attributes.get("mode", "constant")
    if mode == "constant":
        order = x.order
        source = x.mapped(lambda stored: stored.on(writing.grid(node))).arranged(order)
        return Laid.of(padded(source, [widths[axis] for axis in order], fill_of(node)), node.output.shape, order)
    for axis, (before, after) in enumerate(widths):
        kept = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
        x = taken(x, axis, np.pad(kept, (max(before, 0), max(after, 0)), mode).tolist())
    return x


def _expand(writing: Writing, node: Node) -> Laid:
    x, shape = writing.operand(node), node.output.shape
    x = x.reshaped((1,) * (len(shape) - len(x.shape)) + x.shape)
    order = x.order
    return Laid.of(expanded(x.arranged(order), tuple(shape[axis] for axis in order)), shape, order)


def _tiled(length: int, x: Stored, axis: int) -> Stored:
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    repeated = expanded(x.reshaped((outer, 1, inner)), (outer, length // x.shape[axis], inner))
    return repeated.reshaped(resized(x.shape, axis, length))


def _tile(writing: Writing, node: Node) -> Laid:
    x = writing.operand(node)
    for axis, length in enumerate(node.output.shape):
        x = x.along(axis, partial(_tiled, length))
    return x


def _blocks(writing: Writing, node: Node) -> Laid:
    x, (split, order) = writing.operand(node), block_moves(node)
    if node.op == "DepthToSpace" and node.attributes.get("mode") == "CRD" and x.order[-1] == 1:
        # With each pixel's channels brought together first, the transpose copies runs and not single values.
        x = taken(x, 1, np.arange(x.shape[1]).reshape(split[1], -1).T.reshape(-1).tolist())
        x = x.reshaped((split[0], *split[2:4], split[1], *split[4:])).transposed((0, 3, 1, 2, 4, 5))
    return x.reshaped(split).transposed(order).reshaped(node.output.shape)


WRITERS: dict[str, Write] = {
    **dict.fromkeys(RESHAPES, lambda writing, node: writing.operand(node).reshaped(node.output.shape)),
    **dict.fromkeys(PICKS, lambda writing, node: [_picked(writing, node, output) for output in node.outputs]),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    "Concat": _concat,
    "Expand": _expand,
    "Pad": _pad,
    "Tile": _tile,
    "Transpose": lambda writing, node: writing.operand(node).transposed(order_of(node)),
}
