"""Softmax, along any axes."""

import math

from npumake.graph.model import Node
from npumake.lowering.ops.softmax import row_axes
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import joined, sliced
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.ops.activations import PROBABILITIES

MAX_ROWS = 2**16 - 1


def _softmax(writing: Writing, node: Node) -> Laid:
    x, axes = writing.operand(node), row_axes(node)
    order = tuple(sorted(x.order, key=axes.__contains__))
    length = math.prod(x.shape[axis] for axis in axes)
    count = node.output.size // length
    rows = x.arranged(order).reshaped((count, length))
    parts = [sliced(rows, 0, range(count)[first : first + MAX_ROWS]) for first in range(0, count, MAX_ROWS)]
    y = joined([part.then("SOFTMAX", grid=PROBABILITIES[rows.grid.bits], beta=1.0) for part in parts], 0)
    return Laid.of(y.reshaped([x.shape[axis] for axis in order]), x.shape, order)


WRITERS: dict[str, Write] = {"Softmax": _softmax}
