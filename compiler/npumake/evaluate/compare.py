"""Runs a package beside its float model. The result is what `eval.json` holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.data.parallel import Submit, ordered_map
from npumake.data.samples import Reader, Sample, naming
from npumake.errors import NpumakeError, warn
from npumake.evaluate.coverage import calibrated_ports, coverage, warn_of_coverage
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.embedded import compare_embedded
from npumake.evaluate.encoder_decoder import compare_encoder_decoder
from npumake.evaluate.float_model import FloatModel
from npumake.evaluate.noise import Gauge, check_signal, gauges_for, measured_tensors
from npumake.evaluate.perplexity import compare_language
from npumake.evaluate.result import EvaluationResult, RunnerResult
from npumake.evaluate.runners import RunnerShare, share_out
from npumake.evaluate.scoring.choice import metric_for
from npumake.evaluate.scoring.classes import class_count, top_class
from npumake.evaluate.scoring.metric import ScoringTask
from npumake.evaluate.scoring.scorer import Scorer, TaskScores, records_of
from npumake.evaluate.sequences import streamed
from npumake.evaluate.sketch import Sketcher
from npumake.evaluate.worst import worst_samples
from npumake.graph.feedback import feedback_of
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph
from npumake.lowering.encodings import encoding_of
from npumake.lowering.registry import macs_of
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.package.segments import with_cpu_segments

FEW_SAMPLES = 3


@dataclass(frozen=True)
class _Trial:
    """One sample's results."""

    sums: list[Array]
    finite: set[str]
    """The measured tensors in which the float model gave any finite value."""
    coverage: list[Array]
    """By step, as `agreements` is. Only a streaming model's samples have more than one."""
    agreements: list[bool]
    records: list[Any] | NpumakeError
    """The metric's."""
    sketch: list[Array]


def compare(
    mblt: Mblt,
    package: Package,
    settings: Settings,
    evaluation: Evaluation,
    threads: int,
    is_trial: bool = False,
    ahead: FloatModel | None = None,
) -> EvaluationResult:
    """A trial is quicker: it has no vendor's emulation, no sketch, and no score that `evaluation` does not ask for.

    `ahead` is what `float_model_ahead` gave for the same graph.
    """
    graph, reader = mblt.graph, Reader(mblt.graph, settings)
    samples = chosen_samples(reader, evaluation)
    if (decoder := Decoder.of(graph.metadata)) and decoder.embeddings:
        return compare_embedded(graph, package, evaluation, samples, threads)
    if package.has_encoder:
        task = ScoringTask(graph, settings.preprocessing, evaluation, samples, lambda: ())
        return compare_encoder_decoder(task, package, reader, threads, is_trial)
    if package.language:
        return compare_language(graph, package, evaluation, samples, threads)
    gauges, first = gauges_for(mblt), graph.outputs[0]
    measured = [gauge.tensor.name for gauge in gauges]
    sketcher = None if is_trial else Sketcher(graph, evaluation.data, samples)
    reference = FloatModel(graph, [*(each.tensor for each in gauges), *(sketcher.tensors if sketcher else ())])
    if ahead and ahead.tensors == reference.tensors:
        reference = ahead
    else:
        reference.load()

    def examples() -> Iterator[Outputs]:
        return (streamed(graph, reference.run)(reader.prepare(sample).tensors) for sample in samples)

    task = ScoringTask(graph, settings.preprocessing, evaluation, samples, examples)
    scorer = Scorer(task) if evaluation.metric or not is_trial else None
    # Without offload the application runs the head and the tail, so here they come from the MBLT.
    whole = package.with_segments(with_cpu_segments(mblt, package.entry_point.npu_segments))
    macs = sum(map(macs_of, mblt.body.nodes)) * max(sample.steps for sample in samples)
    shares = share_out(whole, len(samples), macs, threads, emulated=not is_trial)
    executors, ports = {i: each.executor for each in shares for i in each.indices}, calibrated_ports(graph, package)

    def trial(index: int) -> _Trial:
        """Each side feeds back its own state, so the package's drift along a sequence counts as noise."""
        sample, runs = samples[index], [streamed(graph, each.run) for each in (reference, executors[index])]
        sums, finite, covered, agreements, kept = [], set[str](), [], [], []
        for prepared in reader.steps(sample):
            with naming(sample):
                both = expected, actual = [run(prepared.tensors) for run in runs]
            sums.append([gauge.measure(expected[gauge.tensor.name], actual[gauge.tensor.name]) for gauge in gauges])
            finite |= {name for name in measured if np.isfinite(expected[name]).any()}
            covered.append(coverage(ports, actual))
            if class_count(first):
                agreements.append(len({top_class(first, each[first.name]) for each in both}) == 1)
            if scorer and scorer.is_active:
                kept.append([(prepared, {t.name: each[t.name] for t in graph.outputs}) for each in both])
        records = scorer.records(index, [*zip(*kept, strict=True)]) if scorer else []
        totals = [np.sum(each, axis=0) for each in zip(*sums, strict=True)]
        return _Trial(
            totals, finite, covered, agreements, records, sketcher.of_sample(index, expected) if sketcher else []
        )

    with threadpool_limits(1):  # For the gauges, and for users' functions.
        trials = list(ordered_map(trial, range(len(samples)), threads))
    warn_of_coverage(ports, [step for each in trials for step in each.coverage], not _came_quantized(graph))
    sums = {name: np.sum([each.sums[i] for each in trials], axis=0) for i, name in enumerate(measured)}
    not_finite = [name for name in measured if not any(name in each.finite for each in trials)]
    check_signal({name: each[0].sum() for name, each in sums.items()}, not_finite)
    agreements = [step for each in trials for step in each.agreements]
    scores = scorer.scores([each.records for each in trials]) if scorer else TaskScores()
    return EvaluationResult(
        len(samples),
        evaluation.held_out,
        {gauge.tensor.name: gauge.summary(sums[gauge.tensor.name]) for gauge in gauges},
        *worst_samples(evaluation.data, samples, ([sums.sum(1) for sums in each.sums] for each in trials)),
        agreement=100 * float(np.mean(agreements)) if class_count(first) else None,
        metric=scores.metric,
        runners=[_part(each, gauges[0], trials, is_last=each is shares[-1]) for each in shares],
        against_float=scores.against_float,
        metric_error=scores.error,
        sketch=sketcher.figures([each.sketch for each in trials]) if sketcher else None,
    )


def float_model_ahead(mblt: Mblt, settings: Settings, evaluation: Evaluation, submit: Submit) -> FloatModel | None:
    """Start the float side of a trial, which needs no package. Only samples of one plain call each are run ahead."""
    if Decoder.of(mblt.graph.metadata) or feedback_of(mblt.graph):
        return None
    reader = Reader(mblt.graph, settings)
    samples = chosen_samples(reader, evaluation)
    if any(sample.steps > 1 for sample in samples):
        return None
    model = FloatModel(mblt.graph, measured_tensors(mblt))
    submit(partial(model.run_ahead, [reader.prepare(sample).tensors for sample in samples]))
    return model


def _part(share: RunnerShare, first: Gauge, trials: Sequence[_Trial], is_last: bool) -> RunnerResult:
    sqnr_db = first.summary(np.sum([trials[index].sums[0] for index in share.indices], axis=0)).sqnr_db
    return RunnerResult(share.name, len(share.indices), sqnr_db, None if is_last else share.indices)


def _came_quantized(graph: Graph) -> bool:
    return any(map(encoding_of, graph.nodes))


def score_outputs(
    graph: Graph, settings: Settings, evaluation: Evaluation, outputs: Sequence[Mapping[str, Array]]
) -> dict[str, float]:
    """The metric's scores by name, for outputs from any runtime: a dict for each evaluation sample, in order."""
    reader = Reader(graph, settings)
    samples = chosen_samples(reader, evaluation)
    if len(outputs) != len(samples):
        raise NpumakeError(f"there are {len(outputs)} outputs for {len(samples)} samples\n  give one for each")
    task = ScoringTask(graph, settings.preprocessing, evaluation, samples, lambda: outputs)
    if not ((metric := metric_for(task)) and metric.has_labels):
        raise NpumakeError("there is no metric with labels to score the outputs by\n  give the evaluation both")
    kept = [{each.name: given[each.name] for each in graph.outputs} for given in outputs]
    records = (records_of(metric, task, n, [[(reader.prepare(each), kept[n])]]) for n, each in enumerate(samples))
    return metric.score([record for (record,) in records])


def chosen_samples(reader: Reader, evaluation: Evaluation, most: int | None = None) -> list[Sample]:
    """The evaluation's samples, or a representative `most` of them, in the order of their files and rows."""
    choice = reader.choose(evaluation.data)
    if evaluation.held_out and not choice.held_out:
        raise NpumakeError(
            f"{evaluation.data.sources[0]}: gives only one sample, so calibration leaves none for the evaluation\n"
            "  give more samples, or add  evaluation: {data: FOLDER}"
        )
    if evaluation.held_out and (count := choice.held_out) < FEW_SAMPLES:
        warn(f"the figures rest on {count} held-out sample(s)\n  give more samples, or  evaluation: {{data: FOLDER}}")
    places = choice.order[: choice.held_out] if evaluation.held_out else choice.order
    if evaluation.picked is not None:
        every = choice.at(places[evaluation.part])
        return [every[index] for index in sorted(evaluation.picked[:most])]
    return choice.at(places[evaluation.part][:most])
