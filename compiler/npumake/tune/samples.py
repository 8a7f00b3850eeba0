"""The samples that tuning and analysis work on, as far as memory holds them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.data.samples import Reader
from npumake.data.sequences import FloatCalls
from npumake.errors import ConfigError, NpumakeError
from npumake.evaluate.compare import chosen_samples, compare
from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Tensor
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.package.contents import Package

MEMORY_BYTES = 1 << 30
"""For the activations that are alive at once, over all samples."""
FEWEST_SAMPLES = 8

Inputs = list[dict[str, Array]]


def body_inputs(mblt: Mblt, settings: Settings, samples: Evaluation, alive: int) -> Inputs:
    """What the body reads, in as many of the samples' calls as memory holds, if each needs `alive` bytes more."""
    graph, reader, ports = mblt.graph, Reader(mblt.graph, settings), mblt.body.inputs
    computed = [tensor for tensor in ports if tensor in graph.producer]
    head = Session(graph.exposing(computed)) if computed else None
    most, found = max(MEMORY_BYTES // (4 * sum(tensor.size for tensor in ports) + alive), FEWEST_SAMPLES), []
    for _, call in FloatCalls(graph, reader).spread_over(chosen_samples(reader, samples, most), most):
        tensors = call.tensors | head.run(call.tensors) if head else call.tensors
        found.append({port.name: np.nan_to_num(tensors[port.name]) for port in ports})
    return found


def bytes_alive(graph: Graph) -> int:
    """The most bytes that the tensors of a float graph take at once, with room for a second copy."""
    last_reader, alive, most = {t: node for node in graph.nodes for t in node.operands}, set[Tensor](), 1
    for node in graph.nodes:
        alive.update(node.operands + node.outputs)
        most = max(most, sum(tensor.size for tensor in alive))
        alive = {tensor for tensor in alive if last_reader.get(tensor) is not node}
    return 8 * most


@dataclass(frozen=True)
class TuningSamples:
    """The samples behind the statistics, and never the held-out ones, which come before them in the order of choice."""

    mblt: Mblt
    settings: Settings
    calibration: Evaluation
    count: int
    threads: int

    def __post_init__(self) -> None:
        if self._is_scored and not self.calibration.metric:
            raise ConfigError(
                "quantization.budget: max_accuracy_drop needs a metric, and labels for the calibration samples\n"
                "  set them in a manifest:  calibration: {data: ..., labels: ...}  and  evaluation: {metric: ...}"
            )

    def to_fit(self, alive: int) -> tuple[Inputs, Inputs]:
        """The body's inputs for high effort, and those for a budget's trials.

        Fitted weights flatter the samples that they were fitted to, so trials are fitted to half, and judged on the
        rest.
        """
        given, first = self.settings.quantization, -self.count

        def inputs(end: int | None) -> Inputs:
            return body_inputs(
                self.mblt, self.settings, Evaluation(self.calibration.data, part=slice(first, end)), alive
            )

        every = inputs(None) if given.effort == "high" else []
        half = min(len(every), self.count // 2) if given.budget else 0
        return every, inputs(first + half) if half else []

    def judge(self, package: Package, fitted_to: int) -> dict[str, Any]:
        """Measure a trial's package, on the samples after those that gave the `fitted_to` calls it was fitted to."""
        fitted_to = min(fitted_to, self.count // 2)  # A sequence gives several calls.
        metric = self.calibration.metric if self._is_scored else None
        judging = replace(self.calibration, held_out=False, part=slice(fitted_to - self.count, None), metric=metric)
        found = compare(self.mblt, package, self.settings, judging, self.threads, is_trial=True)
        if found.metric_error:
            raise NpumakeError(found.metric_error)
        scored = found.metric or found.against_float
        figures = {"cycles": package.figures.cycles, "samples": found.samples, "min_sqnr_db": found.min_sqnr_db}
        return figures | ({"accuracy_drop": scored.score.drop} if scored else {})

    @property
    def _is_scored(self) -> bool:
        return "max_accuracy_drop" in self.settings.quantization.budget
