"""Task metrics, scored alike for the float model and the package."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from npumake.config.data import Evaluation
from npumake.data.labels import labels_from_folders, labels_from_table
from npumake.data.samples import Prepared, Sample
from npumake.errors import NpumakeError, listing
from npumake.graph.model import Graph, Tensor
from npumake.numerics import Array


class Metric(Protocol):
    def predict(self, prepared: Prepared, outputs: Mapping[str, Array]) -> Any:
        """What is kept of one sample's outputs. Any thread may call it."""

    def score(self, predictions: Sequence[Any]) -> float:
        """In points, from a prediction for each sample in order. Higher is better."""


def metric_for(graph: Graph, evaluation: Evaluation, samples: Sequence[Sample]) -> Metric | None:
    return Top1(graph.outputs[0], evaluation, samples) if evaluation.metric else None


def class_count(output: Tensor) -> int | None:
    """None unless the output is one vector of scores, or a batch of them."""
    long_axes = [size for size in output.shape[len(output.shape) > 1 :] if size != 1]
    return long_axes[0] if output.is_static and output.is_float and len(long_axes) == 1 else None


def top_class(output: Tensor, scores: Array) -> int:
    return int(np.ravel(scores)[: class_count(output)].argmax())


class Top1:
    def __init__(self, output: Tensor, evaluation: Evaluation, samples: Sequence[Sample]) -> None:
        self._output, classes = output, class_count(output)
        if classes is None:
            raise NpumakeError(
                f'metric top1 needs a vector of class scores, but the first output "{output.name}" is '
                f"{output.dtype} {list(output.shape)}\n  remove the metric and the labels, to get SQNR alone"
            )
        if evaluation.labels:
            self._labels = labels_from_table(evaluation.labels, samples)
        else:
            self._labels = labels_from_folders(evaluation.data.sources[0], samples)
        if over := [
            f"{label} ({s.file.name})" for s, label in zip(samples, self._labels, strict=True) if label >= classes
        ]:
            raise NpumakeError(
                f"{evaluation.labels or evaluation.data.sources[0]}: the model has the classes 0 to {classes - 1}, "
                f"but there are the labels {listing(over, most=3)}\n  number the classes from 0"
            )

    def predict(self, prepared: Prepared, outputs: Mapping[str, Array]) -> int:
        return top_class(self._output, outputs[self._output.name])

    def score(self, predictions: Sequence[int]) -> float:
        return 100 * float(np.mean(np.equal(predictions, self._labels)))
