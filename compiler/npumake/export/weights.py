"""Reads a node's integer weights back from the body's constants, in the layout that its ONNX operator takes."""

import numpy as np
import onnx_ir as ir

from npumake import numerics
from npumake.numerics import Array
from npumake.package.annotation import Weights


def integers_of(weights: Weights, constants: bytes) -> Array:
    """[output, height, width, input of its group]."""
    whole = np.zeros(weights.shape, numerics.integer_type(weights.blocks[0].bits))
    for block in weights.blocks:
        stored = block.region.of(np.frombuffer(constants, np.uint8))
        stored = numerics.unpack(stored, weights.shape[3]) if block.bits == 4 else stored
        rows, columns = block.taps or [list(range(size)) for size in weights.shape[1:3]]
        if rows and columns:
            place = np.ix_(range(*block.outputs), rows, columns)
            whole[place] = stored.transpose(3, 1, 2, 0) if block.depthwise else stored
    return whole


def as_given(
    node: ir.Node, weights: Weights, integers: Array, scale: Array, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """The integers in the node's own `shape`, and their scales in one that broadcasts to it."""
    ones = [1] * (len(shape) - 2)
    if node.op_type == "Conv":
        return integers.transpose(0, 3, 1, 2).reshape(shape), scale.reshape(-1, 1, *ones)
    if node.op_type == "ConvTranspose":
        groups = node.attributes.get_int("group", 1)
        grouped = integers.reshape(groups, -1, *integers.shape[1:]).transpose(0, 4, 1, 2, 3)
        by_input = np.repeat(scale.reshape(groups, -1), shape[0] // groups if groups > 1 else 1, axis=0)
        return grouped.reshape(shape), by_input.reshape(*by_input.shape, *ones)
    matrix = integers[:, 0, 0]
    if bool(weights.input) == bool(node.attributes.get_int("transB" if weights.input else "transA")):
        return matrix.reshape(shape), scale.reshape(*ones, -1, 1)
    return matrix.T.reshape(shape), scale.reshape(*ones, 1, -1)
