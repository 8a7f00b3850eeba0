"""Ranks what the NPU cannot run by the MACs that fixing it would bring onto the NPU."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from npumake.graph.entry_points import Device
from npumake.graph.mblt import Mblt, ReasonKind
from npumake.graph.model import Graph, Node
from npumake.partition.convex import heaviest_body

MAX_TRIED = 20
"""Each figure takes a whole placement, so only the likeliest are worked out. That keeps the time linear."""


class Blockers:
    def __init__(self, mblt: Mblt, macs: Mapping[Node, int]) -> None:
        self._graph, self._macs = mblt.graph, macs
        kinds = {node: {reason.kind for reason in each.reasons} for node, each in mblt.placements.items()}
        self._allowed = {node for node in self._graph.nodes if kinds[node] <= {ReasonKind.STRANDED}}
        self._now = sum(macs[node] for node in self._graph.nodes if mblt.segment_of(node).device == Device.NPU)
        missing = self._now < sum(macs.values())
        self._blocking = [node for node in self._graph.nodes if missing and not mblt.placements[node].is_supported]

    def by_node(self) -> list[tuple[Node, int]]:
        nearby = _island_macs(self._graph, self._allowed, self._macs)

        def at_stake(node: Node) -> int:
            islands = {nearby[n] for n in self._graph.parents(node) + self._graph.children(node) if n in nearby}
            return self._macs[node] + sum(macs for _, macs in islands)

        likeliest = set(sorted(self._blocking, key=at_stake, reverse=True)[:MAX_TRIED])
        gains = [(node, self._gain([node])) for node in self._blocking if node in likeliest]
        return sorted(gains, key=lambda each: -each[1])

    def by_operator(self) -> list[tuple[str, int, int]]:
        """For each blocking operator: its name, its count of blocking nodes, and the MACs gained by fixing them all."""
        kinds: dict[str, list[Node]] = defaultdict(list)
        for node in self._blocking:
            kinds[node.op].append(node)
        commonest = sorted(kinds, key=lambda op: -len(kinds[op]))[:MAX_TRIED]
        return sorted(((op, len(kinds[op]), self._gain(kinds[op])) for op in commonest), key=lambda each: -each[2])

    def _gain(self, fixed: Collection[Node]) -> int:
        allowed = self._allowed.union(fixed)
        body = heaviest_body(self._graph, {node: self._macs[node] for node in self._graph.nodes if node in allowed})
        return max(sum(self._macs[node] for node in body) - self._now, 0)


def _island_macs(graph: Graph, allowed: set[Node], macs: Mapping[Node, int]) -> dict[Node, tuple[Node, int]]:
    """For each allowed node: the first node of the connected group that it is in, and that group's MACs."""
    found: dict[Node, tuple[Node, int]] = {}
    for first in graph.nodes:
        if first in allowed and first not in found:
            island, seen = [first], {first}
            for node in island:
                joined = allowed.intersection(graph.parents(node) + graph.children(node)) - seen
                seen |= joined
                island += joined
            found |= dict.fromkeys(island, (first, sum(macs[node] for node in island)))
    return found
