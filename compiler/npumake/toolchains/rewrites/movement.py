"""What the operators that only move or pick values do, in NumPy's terms."""

from collections.abc import Callable

import numpy as np

from npumake.graph.model import Node, Tensor
from npumake.lowering.ops.padding import pad_widths
from npumake.numerics import Array

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def axis_of(node: Node) -> int:
    return int(node.attributes.get("axis", 0)) % len(node.inputs[0].shape)


def order_of(transpose: Node) -> list[int]:
    return list(transpose.attributes.get("perm") or reversed(range(len(transpose.output.shape))))


def widths_by_axis(pad: Node) -> list[tuple[int, int]]:
    """How much a Pad adds before and after each of its input's axes. A negative width crops."""
    given = {axis: (before, after) for axis, before, after in pad_widths(pad)}
    return [given.get(axis, (0, 0)) for axis in range(len(pad.output.shape))]


def _sliced(node: Node, output: Tensor) -> dict[int, list[int]]:
    starts, shape, picked = node.argument("starts"), node.inputs[0].shape, {}
    axes, steps = node.argument("axes", range(len(starts))), node.argument("steps", [1] * len(starts))
    for axis, start, step in zip(axes, starts, steps, strict=True):
        first = min(max(start + shape[axis] if start < 0 else start, 0), shape[axis] - 1)
        picked[axis % len(shape)] = list(range(first, first + step * output.shape[axis], step))
    return picked


def _split(node: Node, output: Tensor) -> dict[int, list[int]]:
    axis = axis_of(node)
    first = sum(tensor.shape[axis] for tensor in node.outputs[: node.outputs.index(output)])
    return {axis: list(range(first, first + output.shape[axis]))}


def _gathered(node: Node, _: Tensor) -> dict[int, list[int]]:
    axis = axis_of(node)
    return {axis: (node.inputs[1].array.reshape(-1) % node.inputs[0].shape[axis]).tolist()}


PICKS: dict[str, Callable[[Node, Tensor], dict[int, list[int]]]] = {
    "Gather": _gathered,
    "Slice": _sliced,
    "Split": _split,
}
"""By operator: the positions that one of its results takes from its input, for each axis that it picks along."""


def only_moves(node: Node) -> bool:
    """Whether `moved` knows the node."""
    return node.op in (*RESHAPES, *PICKS, "Transpose") and node.operands == node.inputs[:1]


def moved(node: Node, values: Array, output: Tensor) -> Array:
    """One result of the node, where `values` is its input."""
    if node.op == "Transpose":
        return values.transpose(order_of(node))
    for axis, positions in PICKS[node.op](node, output).items() if node.op in PICKS else ():
        values = np.take(values, positions, axis)
    return values.reshape(output.shape)
