"""Merges Transposes that follow one another, and removes those that cancel."""

from npumake.graph.model import Tensor
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rewrites.editor import Editor
from npumake.toolchains.rewrites.movement import order_of


def merge_transposes(body: PerTensorGraph) -> PerTensorGraph:
    editor = Editor(body)
    origins: dict[Tensor, tuple[Tensor, list[int]]] = {}
    for node in body.graph.nodes:
        if node.op != "Transpose" or body.grids.get(node.inputs[0].name) != body.grids.get(node.output.name):
            continue
        unchanged = list(range(len(node.output.shape)))
        source, earlier = origins.get(node.inputs[0], (node.inputs[0], unchanged))
        order = [earlier[axis] for axis in order_of(node)]
        origins[node.output] = source, order
        if order == unchanged:
            editor.bypass(node.output, source)
        elif source is not node.inputs[0]:
            editor.rewrite(node.output, "Transpose", [source.name], perm=order)
    return editor.finished()
