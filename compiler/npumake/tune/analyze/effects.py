"""Measures how much one layer's noise disturbs the outputs, by putting that noise alone into the float model."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from npumake.data.parallel import ordered_map
from npumake.graph.mblt import Mblt
from npumake.graph.model import Tensor
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.tune.analyze.steps import nodes_behind


class Effects:
    """`outputs` names the tensors of the body to watch. `inputs` has what the body reads, for each sample."""

    def __init__(
        self, mblt: Mblt, outputs: Collection[str], inputs: Sequence[Mapping[str, Array]], threads: int
    ) -> None:
        self._graph, self._ports, self._inputs, self._threads = mblt.graph, mblt.body.inputs, inputs, threads
        self._outputs = [tensor for name in outputs if (tensor := mblt.graph.tensors[name]).is_float]
        self._exact = self._run(self._ports, inputs)

    def of(self, name: str, disturbed: Sequence[Array]) -> dict[str, float]:
        """Each output's noise as a share of its power, if the tensor `name` has these values in each sample."""
        given = [{**tensors, name: each} for tensors, each in zip(self._inputs, disturbed, strict=True)]
        results = self._run([*dict.fromkeys([*self._ports, self._graph.tensors[name]])], given)
        effects = {}
        for output in self._outputs:
            sums = (_squares(a[output.name], b[output.name]) for a, b in zip(self._exact, results, strict=True))
            signal, noise = sum(sums, np.zeros(2))
            effects[output.name] = float(noise / signal) if signal else 0.0
        return effects

    def _run(self, known: Sequence[Tensor], samples: Sequence[Mapping[str, Array]]) -> list[Mapping[str, Array]]:
        if not (computed := [tensor for tensor in self._outputs if tensor not in known]):
            return list(samples)
        nodes = nodes_behind(self._graph, computed, known)
        session = Session(self._graph.extract(nodes, self._graph.boundary(nodes)[0], computed))
        return list(ordered_map(lambda given: {**given, **session.run(given)}, samples, self._threads))


def _squares(exact: Array, disturbed: Array) -> Array:
    """Signal and noise. A value that the disturbance makes infinite or NaN counts as lost."""
    counted = np.isfinite(exact)
    exact, disturbed = exact[counted].astype(np.float64), disturbed[counted]
    return np.asarray(np.square([exact, exact - np.where(np.isfinite(disturbed), disturbed, 0)]).sum(1))
