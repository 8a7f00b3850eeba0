"""Turns strided slices of a map that are joined as channels, as in YOLO's Focus layer, into one convolution."""

import numpy as np

from npumake.graph.model import Node, Tensor
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rewrites.editor import Editor
from npumake.toolchains.rewrites.movement import PICKS, axis_of
from npumake.toolchains.rewrites.selections import select_by_convolution

MOST_CHANNELS = 16
"""Slices of a deeper map are copied in long runs, which is quicker than a convolution."""


def merge_block_slices(body: PerTensorGraph) -> PerTensorGraph:
    editor = Editor(body)
    for node in body.graph.nodes:
        if node.op == "Concat" and len(node.output.shape) == 4 and axis_of(node) == 1 and editor.keeps_grid(node):
            _merge(editor, node)
    return editor.finished()


def _origin(editor: Editor, tensor: Tensor) -> tuple[Tensor, list[list[int]]]:
    """The tensor of which this is a slice, and the positions that it has of each axis."""
    positions = [list(range(size)) for size in tensor.shape]
    while (node := editor.graph.producer.get(tensor)) and node.op == "Slice" and editor.keeps_grid(node):
        for axis, picked in PICKS[node.op](node, tensor).items():
            positions[axis] = [picked[each] for each in positions[axis]]
        tensor = node.inputs[0]
    return tensor, positions


def _merge(editor: Editor, concat: Node) -> None:
    origins = [_origin(editor, tensor) for tensor in concat.inputs]
    source, (batch, _, height, width) = origins[0][0], concat.output.shape
    (high, odd_rows), (wide, odd_columns) = divmod(source.shape[2], height), divmod(source.shape[3], width)
    if odd_rows or odd_columns or high * wide == 1 or source.shape[1] > MOST_CHANNELS or source.shape[0] != batch:
        return
    taps = []
    for origin, (samples, channels, rows, columns) in origins:
        is_even = rows == list(range(rows[0] % high, high * height, high))
        is_even &= columns == list(range(columns[0] % wide, wide * width, wide))
        if origin is not source or samples != list(range(batch)) or not is_even:
            return
        taps += [(channel, rows[0], columns[0]) for channel in channels]
    picks = np.zeros((len(taps), source.shape[1], high, wide), bool)
    picks[range(len(taps)), *zip(*taps, strict=True)] = True
    select_by_convolution(editor, concat.output, source, picks)
