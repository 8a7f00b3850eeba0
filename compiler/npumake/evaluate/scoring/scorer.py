"""Applies a metric to the float model and the package. A metric's failure is a result, so that it hides no other."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from npumake.data.samples import naming
from npumake.errors import ConfigError, NpumakeError, warn
from npumake.evaluate.result import MetricResult, Score
from npumake.evaluate.scoring.choice import metric_for
from npumake.evaluate.scoring.intervals import interval
from npumake.evaluate.scoring.metric import Metric, ScoringTask, StepResult

T = TypeVar("T")


@dataclass(frozen=True)
class TaskScores:
    metric: MetricResult | None = None
    against_float: MetricResult | None = None
    error: str | None = None


class Scorer:
    """Where no metric is asked for, the task's is tried against the float model, and its failure is no error."""

    def __init__(self, task: ScoringTask) -> None:
        self._task, self._metric = task, _attempted(lambda: metric_for(task))

    @property
    def is_active(self) -> bool:
        return isinstance(self._metric, Metric)

    def records(self, index: int, sides: Sequence[Sequence[StepResult]]) -> list[Any] | NpumakeError:
        """One sample's record for each side. A side has the result of each step, and the float model's is first."""
        metric = self._metric
        return _attempted(lambda: records_of(metric, self._task, index, sides)) if isinstance(metric, Metric) else []

    def scores(self, records: Sequence[list[Any] | NpumakeError]) -> TaskScores:
        metric, is_asked = self._metric, bool(self._task.evaluation.metric)
        result = next((each for each in (metric, *records) if isinstance(each, NpumakeError)), None)
        if isinstance(metric, Metric) and result is None:
            sides = [*zip(*(each for each in records if isinstance(each, list)), strict=True)]
            if isinstance(found := _attempted(lambda: self._side_by_side(metric, *sides)), MetricResult):
                is_own = metric.has_labels or (is_asked and not metric.needs_labels)
                return TaskScores(metric=found) if is_own else TaskScores(against_float=found)
            result = found
        return TaskScores(error=str(result) if result and is_asked else None)

    def _side_by_side(self, metric: Metric, *sides: Sequence[Any]) -> MetricResult:
        before, after = scores = [metric.score(each) for each in sides]
        if not all(math.isfinite(value) for each in scores for value in each.values()):
            what = (
                f"{self._task.source}: labels"
                if metric.has_labels
                else "there are no labels, and the float model finds"
            )
            raise NpumakeError(f"{what} nothing to score\n  check compile.preprocessing, and the evaluation's samples")
        if metric.has_labels:
            metric.check_float(sides[0], before)
        elif self._task.evaluation.metric and metric.needs_labels:
            warn(
                "no labels were found, so the package is scored against the float model\n"
                "  for its accuracy, set evaluation.labels"
            )
        names = {name: name for name in before} if metric.has_labels else dict([metric.agreement])
        found = _scores(metric, sides, before, after)
        name = metric.name if metric.has_labels else metric.agreement[1]
        return MetricResult(name, {new: found[old] for old, new in names.items()}, metric.reading, metric.has_labels)


def records_of(metric: Metric, task: ScoringTask, index: int, sides: Sequence[Sequence[StepResult]]) -> list[Any]:
    """Match each side's answer to one sample with its label, or else with the first side's answer."""
    with naming(task.samples[index]):
        answers = [metric.answer_to_steps(steps) for steps in sides]
        label = metric.label(index, sides[0][-1][0]) if metric.has_labels else metric.as_label(answers[0])
        return [metric.match(label, each) for each in answers]


def _scores(
    metric: Metric, sides: Sequence[Sequence[Any]], before: Mapping[str, float], after: Mapping[str, float]
) -> dict[str, Score]:
    ours, trials = metric.estimates(sides[1], after), metric.trials(sides[1])
    theirs: Mapping[str, Any] = metric.estimates(sides[0], before) if metric.has_labels else before
    scores = {}
    for name, quantized in after.items():
        drop = quantized - before[name] if metric.is_lower_better else before[name] - quantized
        intervals = (
            (interval(drop, theirs[name] - ours[name], trials), interval(quantized, ours[name], trials)) if ours else ()
        )
        scores[name] = Score(before[name], quantized, drop, *intervals)
    return scores


def _attempted(work: Callable[[], T]) -> T | NpumakeError:
    try:
        return work()
    except ConfigError:
        raise
    except NpumakeError as error:
        return error
