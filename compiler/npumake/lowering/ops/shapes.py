"""Reshapes, transposes and broadcasts. They are views wherever strides can express them."""

import math

from npumake.graph.model import Node
from npumake.lowering.constraints import constant
from npumake.lowering.context import Lowering
from npumake.lowering.network.layers import Value
from npumake.lowering.network.view import Shape
from npumake.lowering.registry import Axes, Operator, register


def _reshaped_axis(node: Node, axes: Axes) -> int | None:
    """The new axis that takes over most of the old channel axis."""

    def extent(shape: Shape, axis: int) -> tuple[int, int]:
        return math.prod(shape[axis + 1 :]), math.prod(shape[axis:])

    inner, outer = extent(node.inputs[0].shape, axes[node.inputs[0]])
    extents = [extent(node.output.shape, axis) for axis in range(len(node.output.shape))]
    shared = [min(outer, high) / max(inner, low) for low, high in extents]
    return max(range(len(shared)), key=lambda axis: (shared[axis], axis)) if max(shared, default=0) > 1 else None


def _lower_reshape(lowering: Lowering, node: Node) -> Value:
    return lowering.reshape(lowering.value(node.inputs[0]), node.output.shape, lowering.axes[node.output])


def _order(node: Node) -> list[int]:
    return list(node.attributes.get("perm") or reversed(range(len(node.output.shape))))


def _lower_tile(lowering: Lowering, node: Node) -> Value:
    x = lowering.value(node.inputs[0])
    spaced = lowering.reshape(x, tuple(size for old in x.shape for size in (1, old)))
    repeated = tuple(size for old, new in zip(x.shape, node.output.shape, strict=True) for size in (new // old, old))
    return lowering.reshape(spaced.broadcast_to(repeated), node.output.shape, lowering.axes[node.output])


def block_moves(node: Node) -> tuple[Shape, tuple[int, ...]]:
    """A DepthToSpace or SpaceToDepth as the shape that its input is split into, and the new order of those axes."""
    block, (batch, channels, height, width) = node.attributes["blocksize"], node.inputs[0].shape
    columns_first = node.attributes.get("mode") == "CRD"
    if node.op == "SpaceToDepth":
        split = (batch, channels, height // block, block, width // block, block)
        order = (0, 1, 3, 5, 2, 4) if columns_first else (0, 3, 5, 1, 2, 4)
    elif columns_first:
        split, order = (batch, channels // block**2, block, block, height, width), (0, 1, 4, 2, 5, 3)
    else:
        split, order = (batch, block, block, channels // block**2, height, width), (0, 3, 4, 1, 5, 2)
    return split, order


def _lower_blocks(lowering: Lowering, node: Node) -> Value:
    x, (split, order) = lowering.value(node.inputs[0]), block_moves(node)
    return lowering.reshape(lowering.reshape(x, split).transpose(order), node.output.shape, 1)


register(
    Operator(_lower_reshape, [constant("shape", "axes")], _reshaped_axis, moves_data=True),
    *("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"),
)
register(
    Operator(
        lambda lowering, node: lowering.value(node.inputs[0]).transpose(_order(node)),
        channel_axis=lambda node, axes: _order(node).index(axes[node.inputs[0]]) if node.output.shape else None,
        moves_data=True,
    ),
    "Transpose",
)
register(
    Operator(
        lambda lowering, node: lowering.value(node.inputs[0]).broadcast_to(node.output.shape),
        [constant("shape")],
        moves_data=True,
    ),
    "Expand",
)
register(Operator(_lower_tile, [constant("repeats")], moves_data=True), "Tile")
register(
    Operator(_lower_blocks, channel_axis=lambda *_: 1, reads_axis=1, moves_data=True),
    "DepthToSpace",
    "SpaceToDepth",
)
