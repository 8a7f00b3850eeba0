"""A build as a comparison sees it. The last build and a baseline take the same form."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from npumake.config.figures import SketchFigures
from npumake.config.gates import failed_gates
from npumake.fleet.keys.provenance import Provenance
from npumake.fleet.results.last_build import LastBuild
from npumake.fleet.stages.table import STAGES
from npumake.report.console import shape_text
from npumake.report.records import PackageRecord, StepRecord
from npumake.report.regression.figures import values_of
from npumake.report.regression.records import Place


@dataclass(frozen=True)
class Failure:
    stage: str
    gates: list[str]
    """Those that failed. None did where the stage itself failed."""
    error: str | None = None
    """Left out of a baseline, since it holds one machine's paths."""

    @property
    def where(self) -> str:
        return f"the gate {' and '.join(self.gates)}" if self.gates else f"in {self.stage}"


@dataclass(frozen=True)
class PackageResult:
    """The figures, gates and failure of one model on one target."""

    manifest: str
    """The model's name, unless it is a variant."""
    tags: list[str]
    gates: Mapping[str, float]
    values: Mapping[str, float]
    metric: str | None
    boundary: list[str] | None
    """The body's tensors, each as in:  input "x" [1, 3, 8, 8]"""
    failure: Failure | None
    unused: frozenset[str] = frozenset()
    """The stages that may be run for the model's other targets, but not for this one. A baseline does not say."""
    float_score: float | None = None
    """The float model's, by the metric. Version 1 of the baseline has none of the last four."""
    is_labelled: bool = True
    """Whether the metric scores against labels, and not against the float model."""
    sketch: SketchFigures | None = None
    origins: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    id: str
    time: datetime
    until: str
    results: Mapping[Place, PackageResult]
    provenance: Sequence[Provenance] = field(repr=False)

    @classmethod
    def of(cls, build: LastBuild) -> "Snapshot":
        failed: dict[Place, StepRecord] = {}
        for step in build.report.steps:
            if step.status == "failed":
                failed.setdefault((step.model, step.target), step)
        stored = {(step.model, step.target, step.stage) for step in build.provenance if step.files}
        results = {
            (p.model, p.target): _result(p, [failed.get((p.model, None)), failed.get((p.model, p.target))], stored)
            for p in build.report.packages
        }
        return cls(build.id, build.time, build.until, results, build.provenance)

    def result(self, place: Place, manifest: str) -> PackageResult | None:
        """Find one package's result.

        A manifest or a variant that could not be read fails for whichever of its packages it is asked.
        """
        unread = [each for name in (place[0], manifest) if (each := self.results.get((name, None))) and each.failure]
        return self.results.get(place, unread[0] if unread else None)

    def steps(self, place: Place) -> dict[str, Provenance]:
        """The provenance of one package's steps, by stage, with those that the model's targets share."""
        return self._steps.get((place[0], None), {}) | self._steps.get(place, {})

    @cached_property
    def models(self) -> set[str]:
        return {model for model, _ in self.results}

    @cached_property
    def manifests(self) -> set[str]:
        return {result.manifest for result in self.results.values()}

    @cached_property
    def _steps(self) -> dict[Place, dict[str, Provenance]]:
        steps: dict[Place, dict[str, Provenance]] = defaultdict(dict)
        for step in self.provenance:
            steps[step.model, step.target][step.stage] = step
        return steps


def _result(package: PackageRecord, failures: Sequence[StepRecord | None], stored: Container[object]) -> PackageResult:
    """`stored` has the model, target and stage of each step that gave a result. Only such a step can fail a gate."""
    figures, failure = package.figures, None
    shared = (name for name, stage in STAGES.items() if not stage.per_target)
    unused = frozenset(shared).difference(package.stages) if "mxq" in package.stages else frozenset()
    if failed := next((each for each in failures if each and each.stage not in unused), None):
        was_gated = (failed.model, failed.target, failed.stage) in stored and not figures.get("metric_error")
        failure = Failure(failed.stage, list(failed_gates(package.gates, figures)) if was_gated else [], failed.reason)
    boundary = None
    if sides := figures.get("boundary"):
        boundary = [
            f'{side} "{tensor["name"]}" {shape_text(tensor["shape"])}'
            for side in ("input", "output")
            for tensor in sides[f"{side}s"]
        ]
    scored = figures.get("metric")
    return PackageResult(
        package.manifest,
        list(package.tags),
        package.gates,
        values_of(figures),
        scored["name"] if scored else None,
        boundary,
        failure,
        unused,
        scored["float"] if scored else None,
        scored.get("labelled", True) if scored else True,
        figures.get("sketch"),
        package.origins,
    )
