"""Cosine similarity of the package's embeddings with the float model's, times 100. It needs no labels."""

import numpy as np

from npumake.data.samples import Prepared
from npumake.errors import NpumakeError
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.scoring.maps import real_values
from npumake.evaluate.scoring.metric import MeanMetric, ScoringTask
from npumake.lowering.encodings import port_encoding
from npumake.numerics import Array


class Cosine(MeanMetric):
    name, agreement = "cosine", ("cosine", "cosine")
    has_labels, needs_labels, reads = False, False, ()

    def __init__(self, task: ScoringTask) -> None:
        self._graph, self._output = task.graph, task.graph.outputs[0]
        if not (self._output.is_float or port_encoding(task.graph, self._output)):
            raise NpumakeError(
                f'metric cosine needs real numbers, but "{self._output.name}" is {self._output.dtype}\n  choose another'
            )
        self._by_token = len(self._output.shape) == 3 and self._output.shape[-1] > 1
        self.reading = f'"{self._output.name}" as {"a vector for each token" if self._by_token else "one vector"}'

    def answer(self, prepared: Prepared, outputs: Outputs) -> Array:
        """The vectors as rows, without those of the tokens that only pad a sentence."""
        vectors = real_values(self._graph, self._output, outputs).astype(float)
        if not self._by_token:
            return vectors.reshape(1, -1)
        masks = (each for name, each in prepared.tensors.items() if "mask" in name and each.shape == vectors.shape[:2])
        return np.asarray(vectors[next(masks, np.ones(vectors.shape[:2])) != 0])

    def match(self, label: Array, answer: Array) -> dict[str, float]:
        """Two vectors of zeros are alike, and one is like no other."""
        lengths = np.linalg.norm(label, axis=1) * np.linalg.norm(answer, axis=1)
        alike = np.divide((label * answer).sum(1), lengths, (label == answer).all(1).astype(float), where=lengths > 0)
        return {self.name: 100 * float(np.mean(alike))}


METRIC = Cosine
