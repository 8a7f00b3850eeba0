"""The float model that a package is compared with."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from npumake.errors import NpumakeError
from npumake.graph.model import Graph, Tensor
from npumake.graph.session import Session
from npumake.numerics import Array

Tensors = Mapping[str, Array]


class FloatModel:
    """Gives the graph's outputs and some inner tensors. Any thread may use it."""

    def __init__(self, graph: Graph, inner: Iterable[Tensor]) -> None:
        self._graph, self.tensors = graph, [*dict.fromkeys([*graph.outputs, *inner])]
        self._ahead: dict[tuple[bytes, ...], dict[str, Array]] = {}
        self._session: Session | None = None
        self._lock = threading.Lock()

    def load(self) -> Session:
        with self._lock:
            self._session = self._session or Session(self._graph.exposing(self.tensors))
            return self._session

    def run_ahead(self, calls: Sequence[Tensors]) -> None:
        """Keep the results of these calls, and not the loaded model. An error is left for `run` to meet again."""
        with self._lock, suppress(NpumakeError):
            session = Session(self._graph.exposing(self.tensors))
            self._ahead = {self._key(each): session.run(each) for each in calls}

    def run(self, inputs: Tensors) -> dict[str, Array]:
        with self._lock:
            known = self._ahead.get(self._key(inputs)) if self._ahead else None
        return known or self.load().run(inputs)

    def _key(self, inputs: Tensors) -> tuple[bytes, ...]:
        return tuple(inputs[each.name].tobytes() for each in self._graph.inputs)
