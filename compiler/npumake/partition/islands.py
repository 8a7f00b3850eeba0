"""Cuts a graph into NPU segments with CPU segments between them, and keeps the islands that save time.

Every node runs at the earliest stage that its operands allow. The CPU has the even stages, and the NPU the odd ones.
That gives the fewest segments, in time that is linear in the graph. An island is a connected part of one NPU stage.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from npumake.config.target import Target
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.registry import macs_of
from npumake.partition.host_time import crossing_ns, host_ns
from npumake.partition.workload import static_work

ROUNDS = 4
"""Dropping an island can join others, which are then judged again."""


@dataclass(frozen=True)
class Balance:
    """The estimated nanoseconds that the NPU saves on some nodes, and that it costs to get their tensors there."""

    saved: float
    cost: float

    @property
    def pays(self) -> bool:
        return self.saved > self.cost


@dataclass(frozen=True)
class Islands:
    on_npu: set[Node]
    dropped: Mapping[Node, Balance]
    """The nodes of the islands that would cost more than they save, each with its island's balance."""


class IslandJudge:
    def __init__(self, graph: Graph, target: Target, speedup: float) -> None:
        """`speedup` is how many times as fast as the host the NPU is taken to be."""
        self._graph, self._target, self._saved_share = graph, target, 1 - 1 / speedup

    def worthwhile(self, candidates: Collection[Node]) -> Islands:
        on_npu, dropped = set(candidates), dict[Node, Balance]()
        for _ in range(ROUNDS):
            before = len(on_npu)
            for island in [*_islands(self._graph, stages_of(self._graph, on_npu))]:
                # One without MACs would only round what the CPU computes exactly.
                balance = self._balance(island) if any(map(macs_of, island)) else Balance(0, 0)
                if not balance.pays:
                    on_npu -= island
                    dropped |= dict.fromkeys(island if balance.cost else (), balance)
            if len(on_npu) == before:
                break
        return Islands(on_npu, dropped)

    def gain(self, on_npu: set[Node]) -> float:
        """The estimated nanoseconds by which the model is faster with these nodes on the NPU."""
        stages: dict[int, set[Node]] = {}
        for node, stage in stages_of(self._graph, on_npu).items():
            stages.setdefault(stage, set()).add(node)
        balances = [self._balance(nodes) for stage, nodes in sorted(stages.items()) if stage % 2]
        return sum(each.saved - each.cost for each in balances)

    def _balance(self, nodes: set[Node]) -> Balance:
        graph, target = self._graph, self._target
        read = {tensor for node in nodes for tensor in node.operands if graph.producer.get(tensor) not in nodes}
        made = (tensor for node in nodes for tensor in node.outputs)
        given = [tensor for tensor in made if tensor in graph.outputs or not nodes.issuperset(graph.consumers[tensor])]
        saved = sum(sorted(host_ns(static_work(node), target) for node in nodes)) * self._saved_share
        return Balance(saved, crossing_ns([*read, *given], target))


def stages_of(graph: Graph, on_npu: Collection[Node], among: Collection[Node] | None = None) -> dict[Node, int]:
    """The stage of every node, or of those `among`, if the others have already run."""
    stages: dict[Node, int] = {}
    for node in (each for each in graph.nodes if among is None or each in among):
        latest = max((stages.get(parent, 0) for parent in graph.parents(node)), default=0)
        stages[node] = latest + (latest % 2 != (node in on_npu))
    return stages


def _islands(graph: Graph, stages: Mapping[Node, int]) -> Iterator[set[Node]]:
    """Nodes that read one tensor are taken as joined, since it crosses once for all of them."""
    seen = set[Node]()
    for first in (node for node in graph.nodes if stages[node] % 2):
        if first not in seen:
            island, met = [first], set[Tensor]()
            seen.add(first)
            for node in island:
                tensors = [tensor for tensor in node.operands + node.outputs if tensor not in met]
                met.update(tensors)
                for other in (n for t in tensors for n in (graph.producer.get(t), *graph.consumers[t])):
                    if other and other not in seen and stages[other] == stages[first]:
                        seen.add(other)
                        island.append(other)
            yield set(island)
