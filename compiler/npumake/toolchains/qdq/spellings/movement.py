"""Reshapes, transposes and splits in the forms that NPUs take."""

import math

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qdq.respelling import Speller, respelled
from npumake.toolchains.rewrites.editor import Editor
from npumake.toolchains.rewrites.movement import PICKS, RESHAPES, axis_of, order_of

MOST_AXES = 5
_MOST_JOINED_CHANNELS = 256
ANY_AXES = (*RESHAPES, "Transpose")
"""The operators that `with_few_axes` frees from that limit."""


def with_few_axes(body: PerTensorGraph) -> PerTensorGraph:
    """Do away with the tensors of more than `MOST_AXES` axes that only reshapes and transposes pass on."""
    body = respelled(body, {"Transpose": _transpose_in_steps})
    editor = Editor(body)
    for node in (each for each in body.graph.nodes if each.op in RESHAPES and editor.keeps_grid(each)):
        source = node.inputs[0]
        while len(source.shape) > MOST_AXES and (before := body.graph.producer.get(source)):
            if not (before.op in RESHAPES and editor.keeps_grid(before)):
                break
            source = before.inputs[0]
        if source is not node.inputs[0]:
            shape = editor.constant(f"{node.name}.shape", np.array(node.output.shape, np.int64))
            editor.rewrite(node.output, "Reshape", [source.name, shape])
    return editor.finished()


def _transpose_in_steps(speller: Speller, node: Node) -> ir.Value | None:
    """Bring the axes to their places from the first on. Each step swaps two runs of axes, which needs only four."""
    shape = node.inputs[0].shape
    if len(shape) <= MOST_AXES:
        return None
    wanted = [axis for axis in order_of(node) if shape[axis] > 1]
    order, x = sorted(wanted), speller.reshaped(node.inputs[0], -1)
    for place, axis in enumerate(wanted):
        start = end = order.index(axis)
        while end < len(order) and order[end] == wanted[place + end - start]:
            end += 1
        if start > place:
            runs = order[:place], order[place:start], order[start:end], order[end:]
            x = speller.reshaped(x, *(math.prod(shape[each] for each in run) for run in runs))
            x, order = speller.moved("Transpose", x, perm=[0, 2, 1, 3]), runs[0] + runs[2] + runs[1] + runs[3]
    return speller.reshaped(x, *node.output.shape)


def concatenation_of_rows(speller: Speller, node: Node) -> ir.Value | None:
    """Rockchip's compiler takes a second axis for channels, and joins those by a matrix of their number squared."""
    shape = node.output.shape
    if len(shape) not in (2, 3) or axis_of(node) != 1 or shape[1] <= _MOST_JOINED_CHANNELS:
        return None
    parts = [speller.reshaped(x, shape[0], 1, x.shape[1], -1) for x in node.inputs if x.size]
    return speller.reshaped(speller.moved("Concat", *parts, axis=2), *shape)


def without_unread_parts(body: PerTensorGraph) -> PerTensorGraph:
    """Slice what is read of a Split with an unread result. That has no pair after it, so the Split would be float."""
    editor, graph = Editor(body), body.graph
    for node in (each for each in graph.nodes if each.op == "Split"):
        read = [tensor for tensor in node.outputs if graph.consumers[tensor] or tensor in graph.outputs]
        for tensor in read if len(read) < len(node.outputs) else ():
            positions = PICKS[node.op](node, tensor)[axis_of(node)]
            bounds = (positions[0], positions[-1] + 1, axis_of(node))
            given = [editor.constant(f"{tensor.name}.bound", np.array([each], np.int64)) for each in bounds]
            editor.rewrite(tensor, "Slice", [node.inputs[0].name, *given])
    return editor.finished()
