"""The usual ways to turn a photo into a model's input, and a trial of them on the float model."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.config.data import Evaluation
from npumake.config.preprocessing import Size, StepData
from npumake.config.settings import Settings
from npumake.data.arrays import Input, input_of
from npumake.data.parallel import ordered_map
from npumake.data.samples import Reader
from npumake.errors import NpumakeError
from npumake.evaluate.detection.heads import Head, Outputs
from npumake.evaluate.scoring.choice import metric_for, metric_name
from npumake.evaluate.scoring.metric import ScoringTask
from npumake.evaluate.scoring.scorer import records_of
from npumake.evaluate.sequences import streamed
from npumake.graph.model import Graph
from npumake.graph.session import Session
from npumake.numerics import Array

FIRST_SAMPLES = 48
FINAL_SAMPLES = 320
FINALISTS = 3
_CONTENDER = 0.75
"""The share of the best early score that a finalist needs."""

_RANGES: dict[str, StepData] = {
    "0 to 1": {"divide": 255},
    "ImageNet": {"divide": 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "-1 to 1": {"mean": 127.5, "std": 127.5},
    "0 to 255": {},
    "Caffe": {"mean": [123.68, 116.779, 103.939]},
}
"""The keys of a normalize step. Lists are in the order RGB."""
_FITS = ("stretch", "crop", "letterbox", "top-left letterbox")
_CROPPED = 0.875
"""The share of the shorter side that a classifier's crop keeps."""
_BY_PIXEL = ("miou", "psnr", "ssim")
"""These metrics score only what the model is shown, so a crop would win by hiding the hard part of a photo."""
_DECIMALS = 2
"""Of a score. Rounding errors must not decide between conventions: the likelier wins a tie."""


@dataclass(frozen=True)
class Convention:
    color: str
    """RGB, BGR or grey."""
    range: str
    """A key of `_RANGES`, or "bytes" for an integer input."""
    fit: str

    def __str__(self) -> str:
        return f"{self.color}, {self.range}, {self.fit}"

    def steps(self, size: Size) -> list[StepData]:
        sides = {"height": size[0], "width": size[1]}
        fitting: dict[str, list[StepData]] = {
            "stretch": [{"op": "resize", **sides}],
            "crop": [{"op": "resize", "size": round(max(size) / _CROPPED)}, {"op": "crop", **sides}],
            "letterbox": [{"op": "letterbox", **sides}],
            "top-left letterbox": [{"op": "letterbox", **sides, "align": "top_left"}],
        }
        steps = fitting[self.fit] + [{"op": "color", "order": "bgr"}] * (self.color == "BGR")
        if self.range not in _RANGES:
            return steps
        order = -1 if self.color == "BGR" else 1
        keys = {key: each[::order] if isinstance(each, list) else each for key, each in _RANGES[self.range].items()}
        return [*steps, {"op": "normalize", **keys}]


@dataclass(frozen=True)
class ConventionScore:
    convention: Convention
    metric: str
    """As a manifest names it."""
    name: str
    score: float
    samples: int


def likeliest(image: Input, head: Head | None, is_classifier: bool, keeps_all: bool) -> Convention:
    """The convention that most models of this kind have.

    `keeps_all` rules out a crop, as for photos that fit already, or an oblong input such as a line of text.
    """
    color, levels, fit = head.usual_input if head else ("RGB", "0 to 1", "stretch")
    if is_classifier and image.channels == 3:
        levels, fit = "-1 to 1" if image.channels_last else "ImageNet", "stretch" if keeps_all else "crop"
    return Convention("grey" if image.channels == 1 else color, levels if image.dtype.kind == "f" else "bytes", fit)


def _alternatives(first: Convention, is_quantized: bool) -> Iterator[Convention]:
    """`first`, and then the other colour orders and ranges. A quantized input takes both bytes and real numbers."""
    colors = ["grey"] if first.color == "grey" else ["RGB", "BGR"]
    ranges = [name for name, keys in _RANGES.items() if len(colors) > 1 or not isinstance(keys.get("mean"), list)]
    pairs = product(colors, ranges if first.range in _RANGES else [first.range, *ranges * is_quantized])
    yield from dict.fromkeys([first, *(Convention(*pair, first.fit) for pair in pairs)])


def tied_with_best(scores: Sequence[ConventionScore]) -> list[Convention]:
    """The other colours and ranges that score as well as the first of `scores`, with the same fit and samples.

    A range that does as well as a quantized input's bytes is only another name for them, and is left out.
    """
    best, first = scores[0], scores[0].convention
    same = (each.convention for each in scores[1:] if (each.score, each.samples) == (best.score, best.samples))
    return [each for each in same if each.fit == first.fit and (first.range in _RANGES or each.color != first.color)]


class ConventionTrial:
    """Scores conventions on labelled photos."""

    def __init__(self, graph: Graph, size: Size, evaluation: Evaluation, threads: int) -> None:
        self._graph, self._size, self._evaluation, self._threads = graph, size, evaluation, threads
        self._session = Session(graph)
        self._problems: dict[Convention, NpumakeError] = {}
        self._estimates: dict[Convention, Callable[[], Array]] = {}

    def ranked(self, first: Convention, photos_fit: bool) -> list[ConventionScore]:
        """Try colours and ranges on a few samples, the best of those on more, and then each fit for the winner.

        Photos that have the input's size already need no fit. The best comes first, or the fit of `first` if it is
        within a standard error of that: fits often differ by less than the samples can tell. Raise an error if even
        the best scores near chance.
        """
        is_quantized = input_of(self._graph, self._graph.inputs[0]).encoding is not None
        early = self._scored(_alternatives(first, is_quantized), FIRST_SAMPLES)
        best = [each.convention for each in early[:FINALISTS] if each.score >= early[0].score * _CONTENDER]
        final = self._scored(best, FINAL_SAMPLES)
        left_out = (first.fit, "crop") if final[0].metric in _BY_PIXEL else (first.fit,)
        fits = [replace(final[0].convention, fit=fit) for fit in _FITS if fit not in left_out and not photos_fit]
        final = sorted(final + self._scored(fits, FINAL_SAMPLES), key=lambda each: -each.score)
        if problem := self._problems.get(final[0].convention):
            raise problem
        usual = next(each for each in final if each.convention == replace(final[0].convention, fit=first.fit))
        if usual is not final[0] and usual.convention not in self._problems:
            gaps = self._estimates[final[0].convention]() - self._estimates[usual.convention]()
            if final[0].score - usual.score <= np.nanstd(gaps) / math.sqrt(len(gaps)):
                final.sort(key=lambda each: each is not usual)
        return final + [each for each in early if each.convention not in best]

    def _scored(self, conventions: Iterable[Convention], count: int) -> list[ConventionScore]:
        return sorted((self._score(each, count) for each in conventions), key=lambda each: -each.score)

    def _score(self, convention: Convention, count: int) -> ConventionScore:
        """A wrong convention may leave the model with nothing to read or to score, which counts as 0."""
        graph, settings = self._graph, Settings.from_data({"preprocessing": convention.steps(self._size)})
        reader = Reader(graph, settings)
        choice = reader.choose(self._evaluation.data)
        samples = choice.at(choice.order[:count])

        def outputs(tensors: Outputs) -> Outputs:
            return streamed(graph, self._session.run)(tensors)

        def record(index: int) -> object:
            assert metric
            prepared = reader.prepare(samples[index])
            return records_of(metric, task, index, [[(prepared, outputs(prepared.tensors))]])[0]

        def examples() -> Iterator[Outputs]:
            return (outputs(reader.prepare(each).tensors) for each in samples)

        task, name, score = ScoringTask(graph, settings.preprocessing, self._evaluation, samples, examples), "", 0.0
        self._problems.pop(convention, None)
        try:
            if not ((metric := metric_for(task)) and metric.has_labels):
                raise NpumakeError(f"{task.source}: has no labels for these samples\n  give them with --labels")
            with threadpool_limits(1):
                records: Sequence[object] = list(ordered_map(record, range(len(samples)), self._threads))
            scores = metric.score(records)
            name, score = metric.name, scores[metric.name]
            self._estimates[convention] = lambda: metric.estimates(records, scores).get(name, np.zeros(1))
            metric.check_float(records, scores)
        except NpumakeError as error:
            self._problems[convention] = error
        return ConventionScore(convention, str(metric_name(task)), name, round(score, _DECIMALS), len(samples))
