"""What the metrics of classifiers share: the output as class scores, and each sample's class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npumake.data.class_file import ClassFile
from npumake.data.find import class_folders
from npumake.data.labels import labels_from_folders, labels_from_sentences, labels_from_table
from npumake.data.samples import Prepared
from npumake.errors import NpumakeError, listing
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.scoring.chance import check_folder_numbers, check_top1
from npumake.evaluate.scoring.metric import MeanMetric, ScoringTask
from npumake.graph.model import Tensor
from npumake.lowering.encodings import STORED_TYPES
from npumake.numerics import Array

_RANKS = {"top1": 1, "top5": 5}


def class_count(output: Tensor) -> int | None:
    """Return the number of classes if the output is a vector of scores or a batch of them, else None."""
    long_axes = [size for size in output.shape[len(output.shape) > 1 :] if size != 1]
    holds_scores = output.is_float or output.dtype in STORED_TYPES  # Wider integers are indices.
    return long_axes[0] if output.is_static and holds_scores and len(long_axes) == 1 else None


def top_class(output: Tensor, scores: Array) -> int:
    return int(np.ravel(scores)[: class_count(output)].argmax())


def has_class_labels(task: ScoringTask) -> bool:
    evaluation = task.evaluation
    if evaluation.labels or evaluation.classes:
        return True
    return any(each.sentence and each.sentence.label for each in task.samples) or bool(
        class_folders(evaluation.data.sources)
    )


class Guess(NamedTuple):
    label: int
    best: int
    rank: int
    """Of the label among the answers, from 0."""


class TopK(MeanMetric):
    """The share of samples whose class is among the model's first few answers."""

    reads = ("labels", "classes")

    def __init__(self, task: ScoringTask) -> None:
        self._output = output = task.graph.outputs[0]
        if (classes := class_count(output)) is None:
            raise NpumakeError(
                f'metric {self.name} needs a vector of class scores, but the first output "{output.name}" is '
                f"{output.dtype} {list(output.shape)}\n  choose another metric, or none and no labels for SQNR alone"
            )
        if classes <= _RANKS[self.name] > 1:
            raise NpumakeError(f"metric {self.name} cannot miss with {classes} classes\n  choose top1")
        self._classes, self._source, self.reading = classes, task.source, f'"{output.name}" as class scores'
        self.has_labels = bool(task.evaluation.metric) and has_class_labels(task)
        self._labels, self._folders = _class_labels(task, classes) if self.has_labels else ([], [])
        if over := [f"{n} ({s.file.name})" for s, n in zip(task.samples, self._labels, strict=False) if n >= classes]:
            raise NpumakeError(
                f"{self._source}: the model has the classes 0 to {classes - 1}, "
                f"but there are the labels {listing(over, most=3)}\n  number the classes from 0"
            )

    def answer(self, prepared: Prepared, outputs: Outputs) -> Array:
        """The classes, the likeliest first."""
        return np.argsort(-np.ravel(outputs[self._output.name])[: self._classes].astype(float), kind="stable")

    def label(self, index: int, prepared: Prepared) -> int:
        return self._labels[index]

    def as_label(self, answer: Array) -> int:
        return int(answer[0])

    def match(self, label: int, answer: Array) -> Guess:
        return Guess(label, int(answer[0]), int(np.argmax(answer == label)))

    def estimates(self, records: Sequence[Guess], scores: Mapping[str, float]) -> dict[str, Array]:
        ranks = np.array([each.rank for each in records])
        return {name: 100.0 * (ranks < k) for name, k in _RANKS.items() if k < self._classes or k == 1}

    def trials(self, records: Sequence[Guess]) -> int:
        return len(records)

    def check_float(self, records: Sequence[Guess], scores: Mapping[str, float]) -> None:
        best = [each.best for each in records]
        check_top1(best, self._labels, self._classes, self._source)
        if not all(name.isdecimal() for name in self._folders):
            check_folder_numbers(best, self._labels, self._folders, self._source)


def _class_labels(task: ScoringTask, count: int) -> tuple[list[int], list[str]]:
    """Return each sample's class, and the names of the class folders if their order numbers the classes.

    A table of sentences holds its own labels, whether or not it is named again as the labels.
    """
    evaluation, samples, files = task.evaluation, task.samples, {sample.file for sample in task.samples}
    classes = ClassFile(evaluation.classes) if evaluation.classes else None
    if classes:
        classes.check_count(count)
    if evaluation.labels and evaluation.labels not in files:
        return labels_from_table(evaluation.labels, samples, classes), []
    if samples[0].sentence and any(file.suffix.lower() != ".txt" for file in files):
        return labels_from_sentences(samples, classes), []
    sources = evaluation.data.sources
    return labels_from_folders(sources, samples, classes), [] if classes else class_folders(sources)
