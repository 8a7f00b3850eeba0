"""Matrix products on maps of four axes, which is how Rockchip's NPU computes them."""

import math
from dataclasses import replace

import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.toolchains.qdq.respelling import Speller


def gemm_as_convolution(speller: Speller, node: Node) -> ir.Value | None:
    """Rockchip's compiler would do the same, but can loop for ever over the Transpose of two axes that it makes."""
    (x, given, bias), (rows, columns) = node.inputs, node.output.shape
    if rows == 1:
        return None
    stored = speller.body.weights.get(given.name)
    weights = replace(stored, integers=stored.integers[..., None, None]) if stored else given.array[..., None, None]
    pixels = speller.moved("Transpose", speller.reshaped(x, 1, 1, rows, -1), perm=[0, 3, 1, 2])
    inputs = pixels, speller.constant(weights), speller.constant(bias.array.reshape(columns))
    product = speller.node("Conv", *inputs, grid=speller.grid(node.output), kernel_shape=[1, 1])
    return speller.reshaped(speller.moved("Transpose", product, perm=[0, 2, 3, 1]), rows, columns)


def product_of_stacks(speller: Speller, node: Node) -> ir.Value | None:
    """A MatMul of two equally many matrices, along the second of four axes."""
    stack, shapes = node.output.shape[:-2], [x.shape for x in node.inputs]
    if min(map(len, shapes)) < 2 or (len(stack) == 2 and all(shape[:-2] == stack for shape in shapes)):
        return None

    def stacked(x: Tensor) -> ir.Value:
        is_whole = math.prod(x.shape[:-2]) == math.prod(stack)
        whole = x if is_whole else speller.moved("Expand", x, speller.integers(*stack, *x.shape[-2:]))
        return speller.reshaped(whole, 1, math.prod(stack), *x.shape[-2:])

    product = speller.node("MatMul", *map(stacked, node.inputs), grid=speller.grid(node.output))
    return speller.reshaped(product, *node.output.shape)
