"""Task metrics, scored alike for the float model and the package."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Protocol

import numpy as np

from npumake.config.data import Evaluation, Function
from npumake.data.find import class_folders
from npumake.data.labels import labels_from_folders, labels_from_sentences, labels_from_table
from npumake.data.samples import Prepared, Sample
from npumake.errors import NpumakeError, listing
from npumake.evaluate.chance import check_folder_numbers, check_top1
from npumake.evaluate.detection import MeanAveragePrecision
from npumake.evaluate.functions import UserFunction
from npumake.evaluate.readings import Outputs
from npumake.graph.model import Graph, Tensor
from npumake.lowering.encodings import STORED_TYPES
from npumake.numerics import Array


class Metric(Protocol):
    name: str
    """Of the score that gates check."""
    reading: str
    """How the outputs are understood."""

    def predict(self, prepared: Prepared, outputs: Outputs) -> Any:
        """Reduce one sample's outputs to what `score` needs. Any thread may call it."""

    def score(self, predictions: Sequence[Any]) -> dict[str, float]:
        """Return the scores by name, in points, from each sample's prediction in order. Higher is better."""

    def check_float(self, predictions: Sequence[Any], scores: Mapping[str, float]) -> None:
        """Raise an error if the float model's predictions, which have these scores, are near chance."""


def metric_for(graph: Graph, evaluation: Evaluation, samples: Sequence[Sample], examples: Iterable[Outputs]) -> Metric:
    """Make the evaluation's metric. `examples` are float outputs, read only if their form has to be worked out."""
    if isinstance(evaluation.metric, Function):
        return UserMetric(evaluation.metric, evaluation, samples)
    if evaluation.scores_boxes:
        return MeanAveragePrecision(graph, evaluation, samples, examples)
    return Top1(graph.outputs[0], evaluation, samples)


def class_count(output: Tensor) -> int | None:
    """Return the number of classes if the output is a vector of scores or a batch of them, else None."""
    long_axes = [size for size in output.shape[len(output.shape) > 1 :] if size != 1]
    holds_scores = output.is_float or output.dtype in STORED_TYPES  # Wider integers are indices.
    return long_axes[0] if output.is_static and holds_scores and len(long_axes) == 1 else None


def top_class(output: Tensor, scores: Array) -> int:
    return int(np.ravel(scores)[: class_count(output)].argmax())


class Top1:
    name = "top1"

    def __init__(self, output: Tensor, evaluation: Evaluation, samples: Sequence[Sample]) -> None:
        self._output, self.reading, classes = output, f'"{output.name}" as class scores', class_count(output)
        if classes is None:
            raise NpumakeError(
                f'metric top1 needs a vector of class scores, but the first output "{output.name}" is '
                f"{output.dtype} {list(output.shape)}\n  choose another metric, or none and no labels for SQNR alone"
            )
        self._labels, self._folders = _class_labels(evaluation, samples)
        self._classes, self._source = classes, evaluation.labels or evaluation.data.sources[0]
        if over := [
            f"{label} ({s.file.name})" for s, label in zip(samples, self._labels, strict=True) if label >= classes
        ]:
            raise NpumakeError(
                f"{self._source}: the model has the classes 0 to {classes - 1}, "
                f"but there are the labels {listing(over, most=3)}\n  number the classes from 0"
            )

    def predict(self, prepared: Prepared, outputs: Outputs) -> int:
        return top_class(self._output, outputs[self._output.name])

    def score(self, predictions: Sequence[int]) -> dict[str, float]:
        return {self.name: 100 * float(np.mean(np.equal(predictions, self._labels)))}

    def check_float(self, predictions: Sequence[int], scores: Mapping[str, float]) -> None:
        check_top1(predictions, self._labels, self._classes, self._source)
        if not all(name.isdecimal() for name in self._folders):
            check_folder_numbers(predictions, self._labels, self._folders, self._source)


def _class_labels(evaluation: Evaluation, samples: Sequence[Sample]) -> tuple[list[int], list[str]]:
    """Return each sample's class, and the names of the class folders if the classes come from those.

    A table of sentences holds its own labels, whether or not it is named again as the labels.
    """
    files = {sample.file for sample in samples}
    if evaluation.labels and evaluation.labels not in files:
        return labels_from_table(evaluation.labels, samples), []
    if samples[0].sentence and any(file.suffix.lower() != ".txt" for file in files):
        return labels_from_sentences(samples), []
    return labels_from_folders(evaluation.data.sources, samples), class_folders(evaluation.data.sources)


class UserMetric:
    def __init__(self, function: Function, evaluation: Evaluation, samples: Sequence[Sample]) -> None:
        self.name, self.reading = function.name, f"{function.file.name}:{function.name}"
        self._function, self._labels, self._samples = UserFunction(function), evaluation.labels, samples
        self._postprocess = evaluation.postprocess and UserFunction(evaluation.postprocess)

    def predict(self, prepared: Prepared, outputs: Outputs) -> Any:
        return self._postprocess(outputs=outputs) if self._postprocess else outputs

    def score(self, predictions: Sequence[Any]) -> dict[str, float]:
        files = [sample.file for sample in self._samples]
        score = self._function(outputs=list(predictions), files=files, labels=self._labels)
        if not (isinstance(score, Real) and math.isfinite(score)):
            raise NpumakeError(f"{self._function}: returned {score!r:.60}\n  return one finite number")
        return {self.name: float(score)}

    def check_float(self, predictions: Sequence[Any], scores: Mapping[str, float]) -> None:
        """Accept any score, since only the function's author knows what chance gives on it."""
