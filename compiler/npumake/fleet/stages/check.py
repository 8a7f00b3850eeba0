"""The check stage: runs a few calibration samples, to show a ruined package where no evaluation is run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from npumake import api
from npumake.config.settings import Settings
from npumake.data.find import are_clips
from npumake.files import write_json
from npumake.fleet.keys.ingredients import CALIBRATION
from npumake.fleet.stages import eval
from npumake.fleet.stages.samples import Samples
from npumake.fleet.stages.stage import Context, Job, Spec


@dataclass(frozen=True)
class CheckFigures:
    lowest_output_sqnr_db: float


@dataclass(frozen=True)
class CheckSpec(Spec):
    settings: Settings
    samples: Samples

    @classmethod
    def of(cls, context: Context) -> Self:
        data = context.manifest.calibration
        assert data, "the stage applies only to a manifest that has calibration samples"
        is_language = context.manifest.settings.llm is not None and not are_clips(data.sources)
        return cls(context.settings(), Samples.of(context, CALIBRATION, data.for_check(is_language)))

    def run(self, job: Job) -> Iterator[CheckFigures]:
        from npumake.graph.mblt import load_mblt
        from npumake.package.mxq import load_mxq

        mblt, package = load_mblt(job.upstream["mblt"]), load_mxq(job.upstream["mxq"])
        result = api.check(mblt, package, self.settings, self.samples.data, job.threads)
        write_json(job.output, result.to_data())
        yield CheckFigures(result.lowest_output_sqnr_db)


STAGE = replace(
    eval.STAGE,
    name="check",
    file="check.json",
    spec=CheckSpec,
    applies_to=lambda manifest: manifest.calibration,
    is_stand_in=True,
)
