"""Finds the GELUs and layer normalizations that a source spells out, and makes each one operator again."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir
from scipy.special import erf

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.ops.reductions import reduced_axes
from npumake.lowering.regions import TableRegion, table_regions
from npumake.lowering.registry import fusions
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qdq.respelling import Respelling, Speller, respelled
from npumake.toolchains.rewrites.editor import Editor

GELU_OPSET = 20
_PROBE = np.linspace(-8, 8, 129)
_GELU = _PROBE * (1 + erf(_PROBE / np.sqrt(2))) / 2
_GELU_TOLERANCE = 1e-3
"""The spelling with Tanh is within this of the one with Erf."""


def fused(body: PerTensorGraph) -> PerTensorGraph:
    """The tensors inside them are then no longer rounded. The graph must be in at least `GELU_OPSET`."""
    editor = Editor(body)
    for node in (each for each in body.graph.nodes if each.op == "Identity"):
        editor.bypass(node.output, node.inputs[0])
    of_one_width = editor.finished().graph
    found = dict([*_gelus(of_one_width), *_layer_normalizations(of_one_width)])

    def fuse(speller: Speller, node: Node) -> ir.Value | None:
        return found[node.name](speller, node) if node.name in found else None

    return respelled(body, {node.op: fuse for node in body.graph.nodes if node.name in found})


def _at_own_width(speller: Speller, name: str) -> Tensor | ir.Value:
    """The tensor itself if it has the node's width, or else the last conversion of it that has, or a new one."""
    graph, grids = speller.body.graph, speller.body.grids
    x = graph.tensors[name]
    for each in (x, *(node.output for node in graph.consumers[x] if node.op == "Identity")):
        if not speller.bits or (each.name in grids and grids[each.name].bits == speller.bits):
            return each
    return speller.node("Identity", x, grid=speller.span(*grids[name].ends)) if name in grids else x


def _gelus(graph: Graph) -> Iterator[tuple[str, Respelling]]:
    has_curves = any(node.op in ("Erf", "Tanh") for node in graph.nodes)
    for region in table_regions(graph, graph.nodes, graph.outputs) if has_curves else ():
        for length in range(len(region.nodes), 1, -1):
            part: TableRegion = replace(region, nodes=region.nodes[:length])
            values = np.broadcast_to(part(_PROBE), _PROBE.shape)
            gain = float(values[-1] / _GELU[-1])
            if 0 < gain < np.inf and np.abs(values / gain - _GELU).max() < _GELU_TOLERANCE:
                if part.nodes[-1].output.shape == region.argument.shape:
                    yield part.nodes[-1].name, partial(_gelu, region.argument.name, gain)
                break


def _gelu(x: str, gain: float, speller: Speller, node: Node) -> ir.Value:
    gelu = speller.node("Gelu", _at_own_width(speller, x), grid=speller.like(node.output, 1 / gain))
    return gelu if abs(gain - 1) < 1e-5 else speller.node("Mul", gelu, speller.reals(gain))


def _layer_normalizations(graph: Graph) -> Iterator[tuple[str, Respelling]]:
    for fusion in fusions(graph):
        by_op = {node.op: node for node in fusion.nodes}
        if {"Add", "ReduceMean", "Sub"} <= by_op.keys():
            (x,), (floor,) = fusion.operands, (each for each in by_op["Add"].inputs if each.is_constant)
            axes = reduced_axes(by_op["ReduceMean"])
            yield fusion.nodes[-1].name, partial(_layer_normalization, x.name, axes, floor.array.item())


def _layer_normalization(name: str, axes: list[int], epsilon: float, speller: Speller, node: Node) -> ir.Value:
    x, shape = _at_own_width(speller, name), node.output.shape
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *sorted(axes)]
    is_turned, ones = order != sorted(order), speller.reals(np.ones([shape[axis] for axis in sorted(axes)]))
    x = speller.moved("Transpose", x, perm=order) if is_turned else x
    result = speller.node(
        "LayerNormalization", x, ones, grid=speller.grid(node.output), axis=-len(axes), epsilon=epsilon
    )
    return speller.moved("Transpose", result, perm=np.argsort(order).tolist()) if is_turned else result
