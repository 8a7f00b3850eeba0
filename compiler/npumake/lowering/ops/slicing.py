"""Taking tensors apart and joining them. Each channel keeps its own scale, so nothing is requantized."""

import itertools

from npumake.graph.model import Node
from npumake.lowering.constraints import FINITE_CONSTANTS, at_most, constant
from npumake.lowering.context import Lowering
from npumake.lowering.network.layers import Value
from npumake.lowering.network.view import along
from npumake.lowering.registry import Axes, Operator, register

MAX_GATHERED = 4096


def _axis(node: Node) -> int:
    return int(node.attributes.get("axis", 0)) % len(node.inputs[0].shape)


def _lower_slice(lowering: Lowering, node: Node) -> Value:
    x, starts = lowering.value(node.inputs[0]), node.argument("starts")
    axes, steps = node.argument("axes", range(len(starts))), node.argument("steps", [1] * len(starts))
    index = [slice(None)] * len(x.shape)
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size = x.shape[axis]
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        stop = first + step * node.output.shape[axis]
        index[axis] = slice(first, stop if stop >= 0 else None, step)
    return x[tuple(index)]


def _lower_split(lowering: Lowering, node: Node) -> list[Value]:
    x, axis = lowering.value(node.inputs[0]), _axis(node)
    edges = [0, *itertools.accumulate(tensor.shape[axis] for tensor in node.outputs)]
    return [x[along(axis, slice(start, stop), len(x.shape))] for start, stop in itertools.pairwise(edges)]


def _lower_concat(lowering: Lowering, node: Node) -> Value:
    values = [lowering.part_of(node.output, tensor) for tensor in node.inputs if tensor.size]
    return lowering.concat(values, _axis(node), lowering.axes[node.output])


def _lower_gather(lowering: Lowering, node: Node) -> Value:
    source, axis = node.inputs[0], _axis(node)
    indices = (node.inputs[1].array.reshape(-1) % source.shape[axis]).tolist()
    taken = lowering.take(lowering.value(source), indices, axis, lowering.axes[source])
    return lowering.reshape(taken, node.output.shape, lowering.axes[node.output])


def _gathered_axis(node: Node, axes: Axes) -> int | None:
    channel, added = axes[node.inputs[0]], len(node.inputs[1].shape) - 1
    if channel == _axis(node) and added < 0:
        return None
    return channel if channel < _axis(node) else channel + added


register(Operator(_lower_slice, [constant("starts", "ends", "axes", "steps")], moves_data=True), "Slice")
register(Operator(_lower_split, [constant("split")], moves_data=True), "Split")
register(Operator(_lower_concat, [FINITE_CONSTANTS], moves_data=True), "Concat")
register(
    Operator(
        _lower_gather,
        [
            constant("indices"),
            at_most("indices", lambda node: node.inputs[1].size, lambda _: MAX_GATHERED, "use Slice for long runs"),
        ],
        _gathered_axis,
        moves_data=True,
    ),
    "Gather",
)
