"""Resize in the few forms on which NPUs agree with ONNX, and every other by its exact coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.lowering.ops.resize import resize_coefficients, resized_axes
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.qdq.respelling import Speller


def plain_resize(speller: Speller, node: Node) -> ir.Value:
    x, sizes = node.inputs[0], node.output.shape
    matrices = {axis: resize_coefficients(node, axis) for axis in resized_axes(node)}
    if not matrices:
        return speller.reshaped(x, *sizes)
    for attributes, coefficients in _FORMS if len(sizes) == 4 and min(matrices) >= 2 else ():
        if all(np.allclose(each, coefficients(*each.shape), rtol=0, atol=1e-3) for each in matrices.values()):
            return speller.node("Resize", x, None, None, speller.integers(*sizes), **attributes)
    result: Tensor | ir.Value = x
    for axis, matrix in matrices.items():
        between = speller.span(*speller.ends(x), *speller.ends(node.output))
        grid = speller.grid(node.output) if axis == max(matrices) else between
        result = _along(speller, result, axis, matrix, grid, len(sizes))
    assert isinstance(result, ir.Value)
    return result


def _along(speller: Speller, x: Tensor | ir.Value, axis: int, matrix: Array, grid: Grid | None, rank: int) -> ir.Value:
    if np.isin(matrix, (0, 1)).all():
        return speller.moved("Gather", x, speller.integers(*matrix.argmax(1)), axis=axis)
    order = list(range(rank))
    if axis == order[-1]:
        return speller.node("MatMul", x, speller.reals(matrix.T), grid=grid)
    order[axis], order[-1] = order[-1], axis
    product = speller.node("MatMul", speller.moved("Transpose", x, perm=order), speller.reals(matrix.T), grid=grid)
    return speller.moved("Transpose", product, perm=order)


def _interpolating(positions: Array, old: int) -> Array:
    return np.asarray(np.maximum(1 - np.abs(np.clip(positions, 0, old - 1)[:, None] - np.arange(old)), 0))


def _repeats(new: int, old: int) -> Array:
    """A factor that is not whole matches nothing, since NPUs round its positions in ways of their own."""
    return np.eye(old).repeat(new // old, axis=0) if new % old == 0 else np.zeros((new, old))


_MODE = "coordinate_transformation_mode"
_FORMS: tuple[tuple[dict[str, Any], Callable[[int, int], Array]], ...] = (
    ({"mode": "nearest", _MODE: "asymmetric", "nearest_mode": "floor"}, _repeats),
    (
        {"mode": "linear", _MODE: "half_pixel"},
        lambda new, old: _interpolating((np.arange(new) + 0.5) * old / new - 0.5, old),
    ),
    ({"mode": "linear", _MODE: "align_corners"}, lambda new, old: _interpolating(np.linspace(0, old - 1, new), old)),
    ({"mode": "linear", _MODE: "asymmetric"}, lambda new, old: _interpolating(np.arange(new) * old / new, old)),
)
"""The attributes of each form, and its weights as [output position, input position]."""
