"""Gemm, and MatMul where neither side is a constant matrix."""

import math
from dataclasses import replace

import numpy as np

from npumake.graph.model import Node
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import expanded
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.tensors import Stored
from npumake.toolchains.tflite.windows import weights_and_bias


def _gemm(writing: Writing, node: Node) -> Laid:
    x, weights = writing.operand(node), writing.body.weights[node.inputs[1].name]
    positions = x.positions()
    if (positions == positions[0] + np.arange(x.shape[0])[:, None] * x.shape[1]).all():
        # A flattened NHWC map is read as it lies, with the weights in its order.
        rows, weights = (
            x.stored.reshaped(x.shape),
            replace(weights, integers=weights.integers[:, positions[0].argsort()]),
        )
    else:
        rows = x.arranged()
    parameters = weights_and_bias(rows, weights, np.resize(node.inputs[2].array, node.output.shape[1]))
    return Laid.of(rows.then("FULLY_CONNECTED", *parameters, shape=node.output.shape, grid=writing.grid(node)))


def _matmul(writing: Writing, node: Node) -> Laid:
    shape, rank = node.output.shape, len(node.output.shape)

    def matrices(side: int, last_axes: tuple[int, int]) -> Stored:
        x = writing.operand(node, side)
        x = x.reshaped((1,) * (rank - len(x.shape)) + x.shape)
        stored = x.arranged((*range(rank - 2), *last_axes))
        return expanded(stored, shape[:-2] + stored.shape[-2:]).reshaped((math.prod(shape[:-2]), *stored.shape[-2:]))

    # The chip reads the second operand by columns.
    left, right = matrices(0, (rank - 2, rank - 1)), matrices(1, (rank - 1, rank - 2))
    product = left.then("BATCH_MATMUL", right, shape=(left.shape[0], *shape[-2:]), grid=writing.grid(node), adjY=True)
    return Laid.of(product, shape)


WRITERS: dict[str, Write] = {"Gemm": _gemm, "MatMul": _matmul}
