"""A metric that is a function of the user's."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from npumake.config.data import Function
from npumake.data.samples import Prepared
from npumake.errors import NpumakeError
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.functions import UserFunction
from npumake.evaluate.scoring.metric import Metric, ScoringTask, StepResult
from npumake.evaluate.sequences import stacked_outputs
from npumake.graph.feedback import feedback_of
from npumake.numerics import Array


class UserMetric(Metric):
    """The function reads its own labels, and only its author knows what chance gives on them."""

    has_labels, reads = True, ("labels", "postprocess")

    def __init__(self, task: ScoringTask) -> None:
        evaluation = task.evaluation
        assert isinstance(evaluation.metric, Function)
        self._function, self._task = UserFunction(evaluation.metric), task
        self._postprocess = evaluation.postprocess and UserFunction(evaluation.postprocess)
        self.name, self.reading = evaluation.metric.name, self._function.label

    def answer(self, prepared: Prepared, outputs: Outputs) -> Any:
        copies = {name: np.array(each) for name, each in outputs.items()}  # The functions may change them.
        return self._postprocess(outputs=copies) if self._postprocess else copies

    def answer_to_steps(self, steps: Sequence[StepResult]) -> Any:
        """The function gets every step of a sequence, and every window of a long clip."""
        if len(steps) == 1 and not feedback_of(self._task.graph):
            return self.answer(*steps[0])
        return self.answer(steps[-1][0], stacked_outputs([outputs for _, outputs in steps]))

    def label(self, index: int, prepared: Prepared) -> None:
        return None

    def match(self, label: None, answer: Any) -> Any:
        return answer

    def score(self, records: Sequence[Any]) -> dict[str, float]:
        files = [sample.file for sample in self._task.samples]
        score = self._function(outputs=list(records), files=files, labels=self._task.evaluation.labels)
        if not (isinstance(score, Real) and math.isfinite(score)):
            raise NpumakeError(f"{self._function}: returned {score!r:.60}\n  return one finite number")
        return {self.name: float(score)}

    def estimates(self, records: Sequence[Any], scores: Mapping[str, float]) -> dict[str, Array]:
        """There are none: the function is promised all the samples, once for each model."""
        return {}
