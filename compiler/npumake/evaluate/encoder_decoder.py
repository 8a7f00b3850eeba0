"""Compares an encoder-decoder's package with its float model, on the text that each writes for a sample."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.data.parallel import ordered_map
from npumake.data.samples import Reader, naming
from npumake.errors import NpumakeError
from npumake.evaluate.noise import check_signal
from npumake.evaluate.result import EvaluationResult, OutputSqnr, RunnerResult
from npumake.evaluate.scoring.metric import TEXT, ScoringTask
from npumake.evaluate.scoring.scorer import Scorer, TaskScores
from npumake.evaluate.sketch import Sketcher
from npumake.evaluate.worst import worst_samples
from npumake.graph.generation import Feed, FloatDecoder, continued, opened
from npumake.graph.language import LOGITS, POSITIONS, Decoder
from npumake.graph.model import Graph
from npumake.numerics import Array, sqnr_db
from npumake.package.contents import Package
from npumake.runtime.language import LanguageModel
from npumake.toolchains.device import RunnerName


@dataclass(frozen=True)
class _Window:
    """The results for one run of the encoder."""

    sums: list[float]
    """Along the float model's text: the squared signal and noise, the next tokens that agree, and all of them."""
    texts: tuple[str, str]
    """The float model's and the package's. The latter is empty unless it is scored."""
    first_logits: Array
    """The float model's. No choice of a token bears on them, so they move only as far as the model does."""


class _Writers:
    """The float model and the package of one encoder-decoder. Any thread may use them."""

    def __init__(self, graph: Graph, package: Package, is_scored: bool) -> None:
        decoder = Decoder.of(graph.metadata)
        assert decoder, "a package with an encoder comes from a graph with a decoder"
        self._float_model, self._model = FloatDecoder(graph, decoder), LanguageModel(package, 1)
        self._text, self._tokenizer, self._is_scored = decoder.text, decoder.text.load_tokenizer(), is_scored
        # For noise alone, a text that goes round in circles need not be followed to the end of the cache.
        self._most_fed = min(self._model.cache_length, math.inf if is_scored else graph.tensors[POSITIONS].shape[1])

    def compare(self, inputs: Mapping[str, Array]) -> _Window:
        float_feed, fed, parts = self._float_model.start(inputs), list[int](), list[Array]()

        def recording(tokens: Sequence[int]) -> Array:
            fed.extend(tokens)
            parts.append(float_feed(tokens))
            return parts[-1]

        theirs = self._written(recording)
        with self._model.borrowed(inputs) as context:
            expected, actual = np.concatenate(parts), context.feed(fed)
            context.length = 0
            ours = self._written(context.feed) if self._is_scored else ""
        squares = (float(np.square(each).sum(dtype=np.float64)) for each in (expected, expected - actual))
        agreed = int(np.sum(expected.argmax(1) == actual.argmax(1)))
        return _Window([*squares, agreed, len(fed)], (theirs, ours), expected[0].copy())

    def _written(self, feed: Feed) -> str:
        opening, unfed = opened(feed, self._text)
        tokens = islice(continued(feed, self._text, unfed), max(int(self._most_fed) - len(opening), 0) + 1)
        return str(self._tokenizer.decode([*tokens])).strip()


def compare_encoder_decoder(
    task: ScoringTask, package: Package, reader: Reader, threads: int, is_trial: bool
) -> EvaluationResult:
    """Noise is measured with the package fed the float model's tokens, and the metric on the text that it writes."""
    evaluation, samples = task.evaluation, task.samples
    scorer = Scorer(task) if evaluation.metric or not is_trial else None
    sketcher = None if is_trial else Sketcher(task.graph, evaluation.data, samples)
    writers = _Writers(task.graph, package, is_scored=bool(scorer and scorer.is_active))

    def trial(index: int) -> tuple[Array, list[Any] | NpumakeError, list[Array]]:
        windows = []
        for prepared in reader.given_steps(samples[index]):
            with naming(samples[index]):
                windows.append(writers.compare(prepared.tensors))
        texts = (" ".join(filter(None, side)) for side in zip(*(each.texts for each in windows), strict=True))
        records = scorer.records(index, [[(prepared, {TEXT: np.array(each)})] for each in texts]) if scorer else []
        sketch = sketcher.of_sample(index, {LOGITS: windows[0].first_logits}) if sketcher else []
        return np.sum([each.sums for each in windows], axis=0), records, sketch

    with threadpool_limits(1):
        sums, records, sketches = zip(*ordered_map(trial, range(len(samples)), threads), strict=True)
    signal, noise, agreed, tokens = np.sum(sums, axis=0).tolist()
    check_signal({LOGITS: signal}, [] if math.isfinite(signal) else [LOGITS])
    scores = scorer.scores(records) if scorer else TaskScores()
    return EvaluationResult(
        len(samples),
        evaluation.held_out,
        {LOGITS: OutputSqnr(sqnr_db(signal, noise))},
        *worst_samples(evaluation.data, samples, ([each[:2]] for each in sums)),
        agreement=100 * agreed / tokens,
        metric=scores.metric,
        runners=[RunnerResult(RunnerName.SIMULATOR, len(samples), sqnr_db(signal, noise))],
        against_float=scores.against_float,
        metric_error=scores.error,
        sketch=sketcher.figures(sketches) if sketcher else None,
    )
