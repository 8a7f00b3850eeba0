"""The ranges that follow from an already quantized graph's own scales, and whether they can stand in for samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from npumake.errors import listing
from npumake.graph.interface import MASKED_BELOW
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.weight_steps import weight_steps
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.encodings import encoding_of, encodings
from npumake.lowering.intervals import Interval, attends, has_formula, interval_of, through
from npumake.lowering.regions import table_regions
from npumake.lowering.registry import fusions, is_layer, macs_of, operators

WIDEST_DIVISOR = 256
"""The ratio of a divisor's ends, up to which its reciprocal keeps 8 of its 16 bits."""


@dataclass(frozen=True)
class SourceRanges:
    intervals: Mapping[Tensor, Interval]
    unranged: tuple[Node, ...]
    """Nodes that read or write a tensor of unknown range."""
    shortfall: str | None
    """Why the model needs calibration samples, if it does."""


def source_ranges(graph: Graph) -> SourceRanges | None:
    """The ranges that a quantized graph's scales give. None for a float one, even with quantized weights."""
    if not any(encoding_of(node) for node in graph.nodes):
        return None
    known = {tensor: Interval(*encoding.span) for tensor, encoding in encodings(graph).items()}
    groups, regions = {}, {}
    for fusion in (each for each in fusions(graph) if not each.optional):
        groups[fusion.nodes[-1]] = fusion.nodes
        if fusion.peak:
            known.setdefault(fusion.nodes[-1].output, Interval(-fusion.peak, fusion.peak))
        if fusion.mask_preparation:
            known[fusion.mask_preparation.output] = Interval(MASKED_BELOW, 0)
    fused = {node for group in groups.values() for node in group}
    for region in table_regions(graph, [n for n in graph.nodes if n not in fused and has_formula(n)], graph.outputs):
        groups[region.nodes[-1]], regions[region.nodes[-1]] = region.nodes, region

    candidates = [node for node in graph.nodes if _computes_floats(node)]
    for node in candidates:
        if table := regions.get(node):  # As a whole it may be tame where its parts are not, as with x·sigmoid(x).
            found = through(table, [known[table.argument]]) if table.argument in known else None
        else:
            found = interval_of(graph, node, known)
        known |= {tensor: found for tensor in node.outputs if found and tensor not in known}

    inner = {node for group in groups.values() for node in group[:-1]}
    steps = [groups.get(node, (node,)) for node in candidates if node not in inner]
    unranged = tuple(node for step in steps if not _has_ranges(graph, step, known) for node in step)
    return SourceRanges(known, unranged, next(_shortfalls(graph, unranged), None))


def _computes_floats(node: Node) -> bool:
    is_whole = all(tensor.size for tensor in node.operands + node.outputs) and node.output.dtype == np.float32
    return node.op in operators() and node.op not in CONVERSIONS and is_whole


def _has_ranges(graph: Graph, step: tuple[Node, ...], known: Mapping[Tensor, Interval]) -> bool:
    """For nodes that are lowered as one."""
    last = step[-1]
    read = {tensor for node in step for tensor in node.operands} - {node.output for node in step}
    if not all(tensor in known for tensor in (*read, *last.outputs) if tensor.is_float):
        return False
    if len(step) == 1 and last.op == "Div" and len(last.operands) == 2:
        divisor = known[last.inputs[1]]
        return max(divisor.low, -divisor.high) * WIDEST_DIVISOR > divisor.peak
    if macs_of(last) and not attends(graph, last):
        return not any(known[tensor].loose for tensor in last.inputs[:2] if tensor in known)
    return True


def _shortfalls(graph: Graph, unranged: tuple[Node, ...]) -> Iterator[str]:
    """What has no range before the first layer or after the last costs the CPU little, and so needs no samples."""
    layers, whole = [node for node in graph.nodes if is_layer(node)], weight_steps(graph)
    learnt = [node for node in layers if any(tensor.is_constant for tensor in node.inputs[:2])]
    floats = [node for node in learnt if node.name not in whole]
    if sum(map(macs_of, floats)) > sum(map(macs_of, learnt)) / 2:
        yield f"most of its MACs have float weights, as in {_names(floats)}"
    network = graph.ancestors(layers) & graph.descendants(layers)
    if inside := [node for node in unranged if node in network]:
        yield f"no range follows from its scales for {_names(inside)}"


def _names(nodes: list[Node]) -> str:
    return listing((f'"{node.name}"' for node in nodes), most=5)
