"""A language package's noise on samples that are embeddings. They name no tokens, so there is no perplexity."""

import math
from collections.abc import Sequence

import numpy as np

from npumake.config.data import Evaluation
from npumake.data.embedded import EmbeddedPassage
from npumake.data.samples import Sample
from npumake.evaluate.noise import check_signal
from npumake.evaluate.result import EvaluationResult, OutputSqnr, RunnerResult
from npumake.evaluate.worst import worst_samples
from npumake.graph.language import LOGITS
from npumake.graph.model import Graph
from npumake.graph.session import Session
from npumake.numerics import sqnr_db
from npumake.package.contents import Package
from npumake.runtime.embedded import EmbeddingContext, EmbeddingInput
from npumake.toolchains.device import RunnerName


def compare_embedded(
    graph: Graph, package: Package, evaluation: Evaluation, samples: Sequence[Sample], threads: int
) -> EvaluationResult:
    """Compare the logits of a package with those of `graph`, which takes embeddings. Each passage starts afresh."""
    assert package.kv_cache, "a decoder's package has one"
    reference, entrance, capacity = Session(graph), EmbeddingInput(package), package.kv_cache.length
    context = EmbeddingContext(package, entrance, threads)

    def sums(sample: Sample) -> list[float]:
        assert isinstance(sample.passage, EmbeddedPassage), "such a graph has no other samples"
        tensors, count = sample.passage.tensors(with_gap=False), min(sample.passage.count, capacity)
        if package.has_encoder:
            context.start({each.name: tensors[each.name] for each in package.inputs})
        context.length = 0
        expected = reference.run(tensors)[LOGITS][0, :count]
        actual = context.feed_embeddings(tensors[entrance.name][:count])
        squares = (np.square(each).sum(dtype=np.float64) for each in (expected, expected - actual))
        return [*squares, np.mean(expected.argmax(1) == actual.argmax(1))]

    by_passage = [*map(sums, samples)]
    signal, noise, agreement = np.mean(by_passage, axis=0).tolist()
    check_signal({LOGITS: signal}, [LOGITS] if math.isnan(signal) else [])
    return EvaluationResult(
        len(samples),
        evaluation.held_out,
        {LOGITS: OutputSqnr(sqnr_db(signal, noise))},
        *worst_samples(evaluation.data, samples, ([each[:2]] for each in by_passage)),
        agreement=100 * agreement,
        metric=None,
        runners=[RunnerResult(RunnerName.SIMULATOR, len(samples), sqnr_db(signal, noise))],
    )
