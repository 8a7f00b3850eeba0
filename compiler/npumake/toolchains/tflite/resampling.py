"""Picks or interpolates positions along one axis of a tensor."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from npumake.numerics import Array, Window
from npumake.quantize.per_tensor.graph import Int8Weights
from npumake.toolchains.tflite.copies import MOST_COPIES, joined, sliced
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.tensors import Stored, resized
from npumake.toolchains.tflite.windows import convolved

MOST_MIXED = 1024
"""The longest axis on which a convolution is used only to pick."""
BLOCK = 128
"""The outputs of one convolution. Each reads only the inputs between its first and its last."""


def taken(x: Laid, axis: int, positions: Sequence[int]) -> Laid:
    """`numpy.take`."""
    runs, length = _runs(positions), x.shape[axis]
    # A stride over the innermost axis would copy single values.
    skips_channels = x.order[-1] == axis and any(run.step > 1 and len(run) > 1 for run in runs)
    if length <= MOST_MIXED and (len(runs) > MOST_COPIES or skips_channels):
        return interpolated(x, axis, np.eye(length)[list(positions)])
    return x.along(axis, lambda stored, place: joined([sliced(stored, place, run) for run in runs], place))


def _runs(positions: Sequence[int]) -> list[range]:
    """The positions as rising, evenly spaced stretches."""
    runs: list[range] = []
    for position in positions:
        last = runs[-1] if runs else None
        if last and position > last[-1] and (len(last) == 1 or position == last[-1] + last.step):
            runs[-1] = range(last[0], position + 1, position - last[-1])
        else:
            runs.append(range(position, position + 1))
    return runs


def interpolated(x: Laid, axis: int, matrix: Array) -> Laid:
    """Weighs the positions by a matrix of [output, input] whose rows each add up to 1. The axis becomes innermost."""
    order = tuple(sorted(x.order, key=lambda each: each == axis))
    stored = x.arranged(order)
    *_, width, length = (1, *stored.shape)
    source = stored.reshaped((1, int(np.prod(stored.shape)) // (width * length), width, length))
    blocks = np.split(matrix, range(BLOCK, len(matrix), BLOCK))
    y = joined(list(map(partial(_weighed, source), blocks)), 3)
    shape = resized(x.shape, axis, len(matrix))
    return Laid.of(y.reshaped([shape[each] for each in order]), shape, order)


def _weighed(x: Stored, matrix: Array) -> Stored:
    first, last = np.flatnonzero(matrix.any(axis=0))[[0, -1]].tolist()
    matrix = matrix[:, first : last + 1]
    integers = np.rint(matrix * 127 / np.abs(matrix).max(axis=1, keepdims=True))
    integers[np.count_nonzero(integers, axis=1) == 1] /= 127
    # With this scale a row still adds up to 1 after rounding, so that a flat area stays flat.
    filters = Int8Weights(integers.astype(np.int8)[:, None, None], (1 / integers.sum(axis=1)).astype(np.float32), 0)
    return convolved(sliced(x, 3, range(first, last + 1)), filters, np.zeros(len(matrix)), x.grid, Window())
