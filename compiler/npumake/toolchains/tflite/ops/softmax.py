"""Softmax, along any axes."""

import math
from functools import partial

from npumake.graph.model import Node
from npumake.lowering.ops.softmax import row_axes
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import joined, sliced
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.ops.activations import PROBABILITIES, exponential
from npumake.toolchains.tflite.ops.arithmetic import broadcast
from npumake.toolchains.tflite.ops.reductions import extreme, total
from npumake.toolchains.tflite.ramps import inverted
from npumake.toolchains.tflite.tensors import Stored, symmetric

MAX_ROWS = 2**16 - 1
LONG_ROW = 512
"""From this length on, TFLite's 8-bit kernel aborts on a flat row, and its 16-bit one is 1.5% off on a peaked one."""
DEPTH = 12.0
"""How far below its row's largest a score adds nothing to a 16-bit sum."""


def _spelled(x: Laid, axes: list[int], length: int) -> Laid:
    """Divides by the sum twice: roughly, since a sum can be anything up to the length, then by one near 1."""
    x = x.mapped(Stored.widened)
    x = broadcast("SUB", x, extreme("REDUCE_MAX", x, axes), symmetric(DEPTH))
    x = x.mapped(lambda stored: exponential(stored, symmetric(1.0)))
    for least, most, peak in ((1.0, length, 1.5), (0.25, 4.0, 1.0)):
        inverse = partial(inverted, least=least)
        x = broadcast("MUL", x, total(x, axes, symmetric(most)).mapped(inverse), symmetric(peak))
    return x


def _softmax(writing: Writing, node: Node) -> Laid:
    x, axes = writing.operand(node), row_axes(node)
    order = tuple(sorted(x.order, key=axes.__contains__))
    length = math.prod(x.shape[axis] for axis in axes)
    if length >= LONG_ROW:
        return _spelled(x, axes, length)
    count = node.output.size // length
    rows = x.arranged(order).reshaped((count, length))
    parts = [sliced(rows, 0, range(count)[first : first + MAX_ROWS]) for first in range(0, count, MAX_ROWS)]
    y = joined([part.then("SOFTMAX", grid=PROBABILITIES[rows.grid.bits], beta=1.0) for part in parts], 0)
    return Laid.of(y.reshaped([x.shape[axis] for axis in order]), x.shape, order)


WRITERS: dict[str, Write] = {"Softmax": _softmax}
