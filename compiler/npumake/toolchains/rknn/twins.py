"""Merges nodes that compute the same values. Rockchip's compiler would too, and then fail on their two pairs."""

from dataclasses import replace

from npumake.graph.model import Node
from npumake.lowering.encodings import picks_values
from npumake.quantize.per_tensor.graph import WEIGHTED, PerTensorGraph
from npumake.toolchains.qdq.respelling import spanning
from npumake.toolchains.rewrites.editor import Editor


def merge_twins(body: PerTensorGraph) -> PerTensorGraph:
    """The second becomes a change of scale of the first, whose grid is widened to hold both."""
    editor, grids, firsts = Editor(body), dict(body.grids), dict[object, Node]()
    for node in body.graph.nodes:
        if node.op in (*WEIGHTED, "Identity") or len(node.outputs) > 1:
            continue
        first = firsts.setdefault(_signature(node), node)
        kept, own = grids.get(first.output.name), grids.get(node.output.name)
        if first is node or not (kept and own):
            continue
        if kept != own:
            if any(picks_values(each) or each.op in WEIGHTED for each in (first, *body.graph.children(first))):
                continue
            ends = (*kept.ends, *own.ends)
            grids[first.output.name] = spanning(min(ends), max(ends), kept.bits)
        editor.rewrite(node.output, "Identity", [first.output.name])
    merged = editor.finished()
    return replace(merged, grids={name: grids[name] for name in merged.grids})


def _signature(node: Node) -> object:
    inputs = tuple((each.shape, each.array.tobytes()) if each.is_constant else each for each in node.inputs)
    return node.op, inputs, repr(sorted(node.attributes.items()))
