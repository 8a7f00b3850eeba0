"""The eval stage: compares the package with the float model on the evaluation samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from npumake import api
from npumake.config.figures import MetricFigures, SketchFigures
from npumake.config.settings import Settings
from npumake.evaluate.result import SampleSqnr
from npumake.files import write_json
from npumake.fleet.keys.ingredients import EVALUATION
from npumake.fleet.stages.samples import Samples, Scoring
from npumake.fleet.stages.stage import (
    CODE_GENERATOR,
    FLOAT_LIBRARIES,
    SCORING_LIBRARIES,
    Context,
    Cost,
    Job,
    Spec,
    Stage,
)

WORST_SAMPLES_LISTED = 3


@dataclass(frozen=True)
class EvalFigures:
    runner: str
    sqnr_db: float
    min_sqnr_db: float
    median_sqnr_db: float | None
    lowest_output_sqnr_db: float
    samples: int
    metric: MetricFigures | None
    against_float: MetricFigures | None
    metric_error: str | None
    worst_samples: list[SampleSqnr]
    sketch: SketchFigures | None


@dataclass(frozen=True)
class EvalSpec(Spec):
    settings: Settings
    samples: Samples
    scoring: Scoring

    @classmethod
    def of(cls, context: Context) -> Self:
        evaluation = context.manifest.evaluation
        assert evaluation, "the stage applies only to a manifest that has an evaluation"
        samples = Samples.of(context, EVALUATION, evaluation.data)
        return cls(context.settings(), samples, Scoring.of(context, samples, evaluation))

    def run(self, job: Job) -> Iterator[EvalFigures]:
        from npumake.graph.mblt import load_mblt
        from npumake.package.mxq import load_mxq

        mblt, package = load_mblt(job.upstream["mblt"]), load_mxq(job.upstream["mxq"])
        result = api.evaluate(mblt, package, self.settings, self.scoring.evaluation, job.threads)
        write_json(job.output, result.to_data())
        yield EvalFigures(
            result.runner,
            result.sqnr_db,
            result.min_sqnr_db,
            result.median_sqnr_db,
            result.lowest_output_sqnr_db,
            result.samples,
            result.metric.to_data() if result.metric else None,
            result.against_float.to_data() if result.against_float else None,
            result.metric_error,
            result.worst_samples[:WORST_SAMPLES_LISTED],
            result.sketch,
        )


STAGE = Stage(
    name="eval",
    file="eval.json",
    spec=EvalSpec,
    needs=("mblt", "mxq"),
    libraries=(*FLOAT_LIBRARIES, *SCORING_LIBRARIES),
    never_runs=CODE_GENERATOR,
    cost=Cost(weight_copies=8, activation_bytes=16, passes=12),
    applies_to=lambda manifest: manifest.evaluation,
    runs_vendor_tools=True,
)
