"""The heaviest convex subgraph: no path leaves it and returns.

Each node is put before, in or after the body, in an order that never goes backwards along an edge. With two
flags a node, "has started" and "has ended", those rules are implications, so the best choice is a
maximum-weight closure, which one minimum cut finds exactly.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from npumake.graph.model import Graph, Node

_UNCUTTABLE = 1 << 30
"""SciPy's capacities are 32-bit, so weights are scaled to sum to less than this."""


@dataclass
class _Group:
    """Candidates with the same excluded ancestors and descendants, which stand or fall together."""

    nodes: list[Node]
    weight: float = 0.0


def heaviest_body(graph: Graph, weights: Mapping[Node, int]) -> set[Node]:
    """Choose the convex subgraph of most weight among the nodes in `weights`. A weight of 0 still counts a little."""
    leaving = [child for node in weights for child in graph.children(node) if child not in weights]
    if graph.descendants(leaving).isdisjoint(weights):
        return set(weights)
    groups, number = _contract(graph, weights)
    total = sum(weights.values()) or 1
    for group in groups:
        macs = sum(weights.get(node, 0) for node in group.nodes)
        group.weight = macs / total * (_UNCUTTABLE // 2) + sum(node in weights for node in group.nodes)
    edges = {(number[parent], number[node]) for node in graph.nodes for parent in graph.parents(node)}
    chosen = _closure([round(group.weight) for group in groups], sorted(edges))
    return {node for index in chosen for node in groups[index].nodes}


def _contract(graph: Graph, candidates: Collection[Node]) -> tuple[list[_Group], dict[Node, int]]:
    """Group the nodes by their excluded ancestors and descendants, which are held as the bits of an integer."""
    own = {node: 1 << index for index, node in enumerate(n for n in graph.nodes if n not in candidates)}
    above: dict[Node, int] = {}
    below: dict[Node, int] = {}
    for found, order, neighbours in (
        (above, graph.nodes, graph.parents),
        (below, graph.nodes[::-1], graph.children),
    ):
        for node in order:
            found[node] = own.get(node, 0)
            for other in neighbours(node):
                found[node] |= found[other]
    groups: dict[tuple[int, int], _Group] = {}
    for node in graph.nodes:
        groups.setdefault((above[node], below[node]), _Group([])).nodes.append(node)
    return list(groups.values()), {node: index for index, group in enumerate(groups.values()) for node in group.nodes}


def _closure(weights: list[int], edges: list[tuple[int, int]]) -> list[int]:
    from scipy.sparse import csgraph, csr_array  # Only graphs with a choice to make pay for the import.

    count = len(weights)
    source, sink = 2 * count, 2 * count + 1  # Vertex i is "has started", and count + i "has ended".
    arcs = [(a + side, b + side, _UNCUTTABLE) for a, b in edges if a != b for side in (0, count)]
    for index, weight in enumerate(weights):
        arcs.append((count + index, index, _UNCUTTABLE - 1))
        if weight:
            arcs += [(source, index, weight), (count + index, sink, weight)]
        else:
            arcs.append((index, count + index, _UNCUTTABLE - 1))
    tails, heads, capacities = np.array(arcs, np.int32).T
    network = csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    residual = (network - csgraph.maximum_flow(network, source, sink).flow) > 0
    reached = set(csgraph.breadth_first_order(residual, source, return_predecessors=False).tolist())
    return [index for index in range(count) if index in reached and count + index not in reached]
