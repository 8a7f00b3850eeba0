"""Puts a node's integer weights and their scales in the layout that its ONNX operator takes."""

import numpy as np
import onnx_ir as ir

from npumake.lowering.network.view import narrowed
from npumake.numerics import Array
from npumake.quantize.quantized_graph import IntegerWeights


def as_given(node: ir.Node, weights: IntegerWeights, array: Array, shape: tuple[int, ...]) -> Array:
    """Rearranges weights from [output, height, width, input of its group] to the node's own `shape`."""
    if node.op_type == "Conv":
        return array.transpose(0, 3, 1, 2).reshape(shape)
    if node.op_type == "ConvTranspose":
        grouped = array.reshape(node.attributes.get_int("group", 1), -1, *array.shape[1:])
        return grouped.transpose(0, 4, 1, 2, 3).reshape(shape)
    by_rows = bool(weights.input) == bool(node.attributes.get_int("transB" if weights.input else "transA"))
    return (array[:, 0, 0] if by_rows else array[:, 0, 0].T).reshape(shape)


def scales_of(node: ir.Node, weights: IntegerWeights, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The integers' scales by output channel, and what takes the input channels' scales out of them again.

    Both broadcast to `shape`.
    """
    outputs, groups = weights.shape[0], node.attributes.get_int("group", 1)
    inputs = np.broadcast_to(weights.source.scale, groups * weights.shape[3]).reshape(groups, -1)
    unit = inputs.max(1, keepdims=True)
    unit, unfolding = (np.repeat(each, outputs // groups, axis=0) for each in (unit, unit / inputs))
    scale = np.broadcast_to(weights.scale[:, None] / unit, unfolding.shape)
    without_taps = (*shape[:2], *[1] * (len(shape) - 2)) if node.op_type.startswith("Conv") else shape
    first, second = (
        narrowed(as_given(node, weights, each[:, None, None], without_taps)) for each in (scale, unfolding)
    )
    return first, second
