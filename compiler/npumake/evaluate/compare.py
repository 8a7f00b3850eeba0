"""Runs a package beside its float model. The result is what `eval.json` holds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.data.parallel import ordered_map
from npumake.data.samples import Reader, Sample, held_out
from npumake.errors import warn
from npumake.evaluate.coverage import coverage, warn_of_coverage
from npumake.evaluate.metrics import class_count, metric_for, top_class
from npumake.evaluate.noise import gauges_for
from npumake.graph.mblt import Mblt
from npumake.graph.session import Session
from npumake.link import cpu_segment
from npumake.numerics import Array
from npumake.package.mxq import Package
from npumake.runtime.executor import Executor

VERSION = 1


@dataclass(frozen=True)
class _Trial:
    """One sample's results."""

    sums: list[Array]
    coverage: Array
    agrees: bool
    predictions: list[Any]
    """The float model's, then the package's."""


def compare(mblt: Mblt, package: Package, settings: Settings, evaluation: Evaluation, threads: int) -> dict[str, Any]:
    graph, reader = mblt.graph, Reader(mblt.graph, settings)
    samples = _samples(reader, evaluation)
    gauges, metric, first = gauges_for(mblt), metric_for(graph, evaluation, samples), graph.outputs[0]
    reference = Session(graph.exposing([*dict.fromkeys([*graph.outputs, *(each.tensor for each in gauges)])]))
    # Without offload the application runs the head and the tail, so here they come from the MBLT.
    executor = Executor(replace(package, head=cpu_segment(mblt, "cpu_head"), tail=cpu_segment(mblt, "cpu_tail")))

    def trial(sample: Sample) -> _Trial:
        prepared = reader.prepare(sample)
        both = expected, actual = reference.run(prepared.tensors), executor.run(prepared.tensors)
        outputs = [{tensor.name: each[tensor.name] for tensor in graph.outputs} for each in both]
        return _Trial(
            [gauge.measure(expected[gauge.tensor.name], actual[gauge.tensor.name]) for gauge in gauges],
            coverage(package.body.inputs, actual),
            bool(class_count(first)) and len({top_class(first, each[first.name]) for each in both}) == 1,
            [metric.predict(prepared, each) for each in outputs] if metric else [],
        )

    with threadpool_limits(1):  # Samples run side by side, which scales better than BLAS does on tiles.
        trials = list(ordered_map(trial, samples, threads))
    warn_of_coverage(package.body.inputs, [each.coverage for each in trials])
    outputs = {g.tensor.name: g.summary(np.sum([t.sums[i] for t in trials], axis=0)) for i, g in enumerate(gauges)}
    scores = [metric.score([each.predictions[side] for each in trials]) for side in (0, 1)] if metric else None
    return {
        "version": VERSION,
        "samples": len(samples),
        "held_out_from_calibration": evaluation.held_out,
        "sqnr_db": next(iter(outputs.values()))["sqnr_db"],
        "min_sqnr_db": min(
            db for each in outputs.values() for db in (each["sqnr_db"], *each.get("slices", {}).values())
        ),
        "outputs": outputs,
        "agreement": 100 * float(np.mean([each.agrees for each in trials])) if class_count(first) else None,
        "metric": scores
        and {
            "name": evaluation.metric,
            "float": scores[0],
            "quantized": scores[1],
            "drop": scores[0] - scores[1],
        },
    }


def _samples(reader: Reader, evaluation: Evaluation) -> list[Sample]:
    samples = reader.samples(evaluation.data)
    if evaluation.held_out and len(samples) == 1:
        warn("the only sample serves for both calibration and evaluation, so the figures flatter\n  give more samples")
    return samples[-held_out(len(samples)) :] if evaluation.held_out else samples
