"""Finds groups of nodes that are one function of one tensor, such as x·sigmoid(x). Each becomes one table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.registry import operators
from npumake.numerics import Array

MAX_NODES = 64


@dataclass(frozen=True)
class TableRegion:
    argument: Tensor
    nodes: tuple[Node, ...]

    def __call__(self, x: Array) -> Array:
        values = {self.argument: x}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                inputs = [t.array.reshape(()).astype(np.float64) if t.is_constant else values[t] for t in node.inputs]
                pointwise = operators()[node.op].pointwise
                assert pointwise is not None
                values[node.output] = pointwise(node, *inputs)
        return values[self.nodes[-1].output]


def table_regions(graph: Graph, nodes: Sequence[Node], kept: Collection[Tensor]) -> list[TableRegion]:
    """Finds the groups of `nodes` that are each one table. No tensor in `kept` disappears inside one."""
    position = {node: index for index, node in enumerate(nodes)}
    regions: list[TableRegion] = []
    taken: set[Node] = set()
    for node in reversed(nodes):
        if node in taken or not _is_pointwise(node):
            continue
        region = _grow(graph, node, position, kept)
        if region and any(len(n.operands) > 1 or _needs_table(n) for n in region.nodes):
            regions.append(region)
            taken.update(region.nodes)
    return regions


def _is_pointwise(node: Node) -> bool:
    return (
        operators()[node.op].pointwise is not None
        and all(tensor.size == 1 if tensor.is_constant else tensor.size == node.output.size for tensor in node.inputs)
        and len({tensor.shape for tensor in node.operands}) == 1
    )


def _needs_table(node: Node) -> bool:
    return operators()[node.op].lower is None or (node.op == "Div" and node.inputs[0].is_constant)


def _grow(graph: Graph, exit_node: Node, position: dict[Node, int], kept: Collection[Tensor]) -> TableRegion | None:
    """Walks back from `exit_node`, and keeps the largest group that has a single entry."""
    inside, entries = [exit_node], set(exit_node.operands)
    best = None
    while len(inside) <= MAX_NODES:
        latest = max(entries, key=lambda t: position.get(graph.producer[t], -1) if t in graph.producer else -1)
        if len(entries) == 1:
            best = TableRegion(latest, tuple(reversed(inside)))
        producer = graph.producer.get(latest)
        if producer is None or producer not in position or not _is_pointwise(producer):
            break
        if latest in kept or not set(graph.consumers[latest]) <= set(inside):
            break
        inside.append(producer)
        entries = entries - {latest} | set(producer.operands)
    return best
