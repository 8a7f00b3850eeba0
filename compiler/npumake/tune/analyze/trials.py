"""Builds packages with other settings, and measures them as a build does."""

from collections.abc import Callable
from dataclasses import dataclass

from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.evaluate.compare import compare
from npumake.evaluate.result import EvaluationResult
from npumake.graph.mblt import Mblt
from npumake.package.contents import Package


@dataclass(frozen=True)
class Compiled:
    mblt: Mblt
    package: Package


@dataclass(frozen=True)
class TrialOutcome:
    """A package's measured accuracy and estimated cost, under the names of eval.json and the build's report."""

    samples: int
    min_sqnr_db: float
    worst_sample_sqnr_db: float | None
    cycles: int | None
    latency_ms: float | None
    npu_mac_share: float | None

    @classmethod
    def of(cls, compiled: Compiled, evaluated: EvaluationResult) -> "TrialOutcome":
        figures, worst = compiled.package.figures, next((each.sqnr_db for each in evaluated.worst_samples), None)
        cost = figures.cycles, figures.latency_ms, figures.npu_mac_share
        return cls(evaluated.samples, evaluated.min_sqnr_db, worst, *cost)


@dataclass(frozen=True)
class Trials:
    compile_with: Callable[[Settings], Compiled]
    settings: Settings
    """The manifest's own."""
    threads: int

    def evaluate(self, compiled: Compiled, samples: Evaluation) -> EvaluationResult:
        """What eval.json would hold for these samples."""
        return compare(compiled.mblt, compiled.package, self.settings, samples, self.threads, is_trial=True)
