"""Layer and RMS normalization, spelled out in 16 bits.

Squares on the input's own grid would lose every row that is small beside the largest. So each row is first brought
near to a peak of 1. That factor need not be exact, since the normalization cancels it.
"""

import math
from functools import partial

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.registry import RowNormalization, fusions
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rewrites.editor import Editor
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.ops.arithmetic import broadcast, multiplied, scaled
from npumake.toolchains.tflite.ops.reductions import extreme, mean, squared
from npumake.toolchains.tflite.ramps import FINE, ramped
from npumake.toolchains.tflite.tensors import Stored, fitted, symmetric

MOST_GAIN = 1024
"""Rows that are smaller than this part of the input's range are enlarged no further."""
HEADROOM = 1.25
"""How far past 1 the roughly computed factor may take a row."""


def _normalized(x: Laid, form: RowNormalization) -> Laid:
    """Without the gain."""
    x, axes, epsilon = x.mapped(Stored.widened), list(form.axes), form.epsilon
    count = math.prod(x.shape[axis] for axis in axes)
    if form.is_centred:
        x = broadcast("SUB", x, mean(x, axes, x.stored.grid), symmetric(2 * x.stored.peak))

    floor = max(x.stored.peak / MOST_GAIN, math.sqrt(epsilon))
    peaks = extreme("REDUCE_MAX", x.mapped(lambda stored: stored.then("ABS")), axes)
    gains = peaks.mapped(lambda peak: ramped(peak, lambda p: 1 / np.maximum(p, floor), symmetric(1 / floor), FINE))
    x = broadcast("MUL", x, gains, symmetric(HEADROOM))

    squares = x.mapped(squared)
    guards = gains.mapped(lambda gain: scaled(squared(gain), epsilon, symmetric(1.0)))
    variances = broadcast("ADD", mean(squares, axes, squares.stored.grid), guards, symmetric(HEADROOM**2 + 1))
    most = 2 * math.sqrt(count)
    roots = variances.mapped(lambda v: ramped(v, lambda each: np.maximum(each, 0) ** -0.5, symmetric(most), FINE))
    return broadcast("MUL", x, roots, symmetric(math.sqrt(count)))


def spelled_normalizations(body: PerTensorGraph) -> dict[str, Write]:
    """By its last node: what writes a normalization that the source spells out. Its other nodes are then unread."""
    editor = Editor(body)
    for node in (each for each in body.graph.nodes if each.op == "Identity"):
        editor.bypass(node.output, node.inputs[0])
    return {
        fusion.nodes[-1].name: partial(_write_spelled, operand.name, fusion.normalization)
        for fusion in fusions(editor.finished().graph)
        if fusion.normalization
        for operand in fusion.operands
    }


def _write_spelled(operand: str, form: RowNormalization, writing: Writing, node: Node) -> Laid:
    y = _normalized(writing.written[writing.body.graph.tensors[operand]], form)
    return y if form.gain == 1 else multiplied(y, np.array(form.gain), writing.grid(node))


def _write(writing: Writing, node: Node) -> Laid:
    rank, epsilon = len(node.output.shape), node.attributes.get("epsilon", 1e-5)
    axes = range(node.attributes.get("axis", -1) % rank, rank)
    x = _normalized(writing.operand(node), RowNormalization(axes, node.op == "LayerNormalization", epsilon))
    scale, *bias = (tensor.array for tensor in node.inputs[1:])
    grid = writing.grid(node)
    if not bias:
        return multiplied(x, scale, grid)
    x = multiplied(x, scale, symmetric(max(map(abs, grid.ends)) + float(np.abs(bias[0]).max())))
    return broadcast("ADD", x, Laid.of(fitted(bias[0], 16)), grid)


WRITERS: dict[str, Write] = dict.fromkeys(("LayerNormalization", "RMSNormalization"), _write)
