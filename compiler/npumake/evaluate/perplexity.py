"""A language model's perplexity through its KV cache, beside the float model's."""

import math
from collections.abc import Sequence

import numpy as np

from npumake.config.data import BY_TASK, PERPLEXITY, Evaluation
from npumake.data.parallel import ordered_map
from npumake.data.samples import Sample
from npumake.errors import NpumakeError, warn
from npumake.evaluate.noise import check_signal
from npumake.evaluate.result import EvaluationResult, MetricResult, OutputSqnr, RunnerResult, Score
from npumake.evaluate.scoring.chance import check_perplexity
from npumake.evaluate.scoring.intervals import interval
from npumake.evaluate.worst import worst_samples
from npumake.graph.language import LOGITS, TOKENS
from npumake.graph.model import Graph
from npumake.graph.session import Session
from npumake.numerics import Array, sqnr_db
from npumake.package.contents import Package
from npumake.runtime.language import LanguageModel
from npumake.toolchains.device import RunnerName


def compare_language(
    graph: Graph, package: Package, evaluation: Evaluation, samples: Sequence[Sample], threads: int
) -> EvaluationResult:
    """Compare a language package with its float model on passages of text.

    Each passage starts with an empty cache. A cache that is shorter than the passages takes their beginnings.
    """
    if evaluation.metric not in (None, PERPLEXITY, BY_TASK) or evaluation.labels:
        raise NpumakeError(
            "evaluation: a language model with no encoder is scored by its perplexity on plain text\n"
            "  remove the metric and the labels"
        )
    reference, model = Session(graph), LanguageModel(package, 1)

    def sums(sample: Sample) -> list[float]:
        assert sample.passage, "a language model's samples are passages"
        tensors = sample.passage.tensors(with_gap=False)
        tokens = tensors[TOKENS][:, : model.cache_length]
        expected, actual = reference.run(tensors)[LOGITS][0, : tokens.size], model.run({TOKENS: tokens})[LOGITS][0]
        surprises = (surprise(each[:-1], tokens[0, 1:]) for each in (expected, actual))
        squares = (np.square(each).sum(dtype=np.float64) for each in (expected, expected - actual))
        return [*surprises, *squares, np.mean(expected.argmax(1) == actual.argmax(1)), tokens.size - 1]

    by_passage = list(ordered_map(sums, samples, threads))
    before, after, signal, noise, agreement, scored = np.mean(by_passage, axis=0).tolist()
    check_signal({LOGITS: signal}, [LOGITS] if math.isnan(signal) else [])
    rise = interval(after - before, np.array([each[1] - each[0] for each in by_passage]))
    in_percent = rise and [100 * math.expm1(min(each, 20)) for each in rise]
    score = Score(math.exp(before), math.exp(after), 100 * math.expm1(after - before), in_percent)
    reading = (
        f"{round(scored * len(samples))} tokens, each given those before it in its passage; the drop is in per cent"
    )
    problem = _near_chance(score.float_model, graph, evaluation)
    return EvaluationResult(
        len(samples),
        evaluation.held_out,
        {LOGITS: OutputSqnr(sqnr_db(signal, noise))},
        *worst_samples(evaluation.data, samples, ([each[2:4]] for each in by_passage)),
        agreement=100 * agreement,
        metric=None if problem else MetricResult(PERPLEXITY, {PERPLEXITY: score}, reading),
        runners=[RunnerResult(RunnerName.SIMULATOR, len(samples), sqnr_db(signal, noise))],
        metric_error=problem if evaluation.metric else None,
    )


def _near_chance(perplexity: float, graph: Graph, evaluation: Evaluation) -> str | None:
    """Say so if a perplexity is not well clear of chance. Where it was not asked for, that is only a warning."""
    try:
        check_perplexity(perplexity, graph.tensors[LOGITS].shape[-1], evaluation.data.sources[0])
    except NpumakeError as error:
        if not evaluation.metric:
            warn(f"no perplexity is reported: {error}")
        return str(error)
    return None


def surprise(logits: Array, following: Array) -> float:
    """Return the mean negative log-likelihood of the following tokens, in nats."""
    shifted = logits - logits.max(1, keepdims=True)
    totals = np.exp(shifted).sum(1, dtype=np.float64)
    return float(np.mean(np.log(totals) - shifted[np.arange(len(following)), following]))
