"""Resize and Upsample: by TFLite's kernels where those weigh the pixels alike, and otherwise one axis at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.ops.resize import resize_coefficients, resized_axes
from npumake.numerics import Array
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import expanded
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.resampling import interpolated, taken
from npumake.toolchains.tflite.tensors import resized, sizes
from npumake.toolchains.tflite.windows import as_map, from_map

FACTORS = (2, 4, 8)
"""What every Ethos-U enlarges by. With half-pixel centres, it interpolates only by 2."""


def _kernels(factor: int, old: int, new: int) -> Iterator[tuple[str, dict[str, Any], Array]]:
    """The kernels that enlarge an axis so, with their options and the position that each output is read at."""
    outputs = np.arange(new)
    if new == old * factor:
        yield "RESIZE_NEAREST_NEIGHBOR", {}, outputs // factor
        yield "RESIZE_BILINEAR", {}, outputs / factor
    if new == old * factor and factor == 2:
        yield "RESIZE_BILINEAR", {"halfPixelCenters": True}, (outputs + 0.5) / 2 - 0.5
    if old > 1 and new - 1 == (old - 1) * factor:
        yield "RESIZE_BILINEAR", {"alignCorners": True}, outputs / factor


def _matching(matrix: Array) -> list[tuple[int, str, dict[str, Any]]]:
    new, old = matrix.shape
    return [
        (factor, op, options)
        for factor in FACTORS
        for op, options, positions in _kernels(factor, old, new)
        if np.allclose(matrix, np.maximum(1 - abs(np.clip(positions, 0, old - 1)[:, None] - range(old)), 0), atol=1e-4)
    ]


def _repeated(x: Laid, axis: int, times: int) -> Laid:
    """Each position several times in a row."""
    spaced = x.reshaped((*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    order = [each + (each > axis) for each in x.order]
    order.insert(order.index(axis) + 1, axis + 1)
    shape = resized(spaced.shape, axis + 1, times)
    stored = expanded(spaced.arranged(tuple(order)), tuple(shape[each] for each in order))
    return Laid.of(stored, resized(x.shape, axis, x.shape[axis] * times), x.order)


def _resize(writing: Writing, node: Node) -> Laid:
    x, shape = writing.operand(node), node.output.shape
    matrices = {axis: resize_coefficients(node, axis) for axis in resized_axes(node)}
    if len(shape) == 4 and shape[0] == 1 and list(matrices) == [2, 3]:  # Vela fails on a resized batch.
        across = _matching(matrices[3])
        for _, op, options in (kernel for kernel in _matching(matrices[2]) if kernel in across):
            y = as_map(x).then(op, sizes(shape[2:]), shape=(1, *shape[2:], shape[1]), **options)
            return from_map(y, node)
    for axis, matrix in matrices.items():
        (new, old), nearest = matrix.shape, matrix.argmax(axis=1)
        if (np.count_nonzero(matrix, axis=1) > 1).any():
            x = interpolated(x.mapped(lambda stored: stored.on(writing.grid(node))), axis, matrix)
        elif new % old == 0 and np.array_equal(nearest, np.arange(new) // (new // old)):
            x = _repeated(x, axis, new // old)
        else:
            x = taken(x, axis, nearest.tolist())
    return x


WRITERS: dict[str, Write] = dict.fromkeys(("Resize", "Upsample"), _resize)
