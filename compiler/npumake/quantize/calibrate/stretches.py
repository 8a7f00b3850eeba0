"""Runs the float model a stretch at a time, so that tensors are observed while they are in cache, and then freed."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

from npumake.data.parallel import ordered_map
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.session import Session
from npumake.numerics import Array

STRETCH_BYTES = 4 << 20
"""Of watched tensors and weights, after which a stretch ends."""


class Stretches:
    """The float model as a series of onnxruntime sessions. Several threads may call `run` at once."""

    def __init__(self, graph: Graph, watched: Collection[Tensor], provider: str, threads: int) -> None:
        needed = graph.ancestors(graph.producer[t] for t in watched if t in graph.producer)
        parts: list[Graph] = []
        self._needed_later: list[set[str]] = []
        later: set[str] = set()
        for nodes in reversed([*_cut([node for node in graph.nodes if node in needed], watched)]):
            outputs = [t for node in nodes for t in node.outputs if t in watched or t.name in later]
            parts.insert(0, graph.extract(nodes, graph.boundary(nodes)[0], outputs))
            self._needed_later.insert(0, later)
            later = later | {tensor.name for tensor in parts[0].inputs}
        self._sessions = [*ordered_map(partial(Session, provider=provider, pooled=True), parts, threads)]

    def run(self, inputs: Mapping[str, Array]) -> Iterator[Mapping[str, Array]]:
        """Yields the inputs, and then the tensors that each stretch makes."""
        yield (live := inputs)
        for session, later in zip(self._sessions, self._needed_later, strict=True):
            yield (made := session.run(live))
            live = {name: array for name, array in {**live, **made}.items() if name in later}
            del made


def _cut(nodes: list[Node], watched: Collection[Tensor]) -> Iterator[list[Node]]:
    """Cuts the nodes into stretches, each ending at a watched tensor where all live tensors have known shapes."""
    last_read = {tensor: number for number, node in enumerate(nodes) for tensor in node.operands}
    start = size = earliest = 0
    for number, node in enumerate(nodes):
        unknown = (tensor for tensor in node.outputs if tensor.dtype is None or not tensor.is_static)
        earliest = max([earliest, *(last_read.get(tensor, 0) for tensor in unknown)])
        size += sum(4 * tensor.size for tensor in node.outputs if tensor in watched)
        size += sum(4 * tensor.size for tensor in node.inputs if tensor.is_constant)
        if size >= STRETCH_BYTES and number >= earliest and node.outputs[0] in watched:
            yield nodes[start : number + 1]
            start, size = number + 1, 0
    if nodes[start:]:
        yield nodes[start:]
