"""The tune stage: fits weights and searches for widths on the calibration samples, for high effort or a budget."""

from dataclasses import dataclass, replace
from typing import Self

from npumake import api
from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.fleet.keys.ingredients import CALIBRATION
from npumake.fleet.manifest.manifest import Manifest
from npumake.fleet.stages.samples import Samples, Scoring
from npumake.fleet.stages.stage import (
    FLOAT_LIBRARIES,
    REWRITING_LIBRARIES,
    SCORING_LIBRARIES,
    Context,
    Cost,
    Job,
    Spec,
    Stage,
)


@dataclass(frozen=True)
class TuneSpec(Spec):
    settings: Settings
    samples: Samples
    scoring: Scoring

    @classmethod
    def of(cls, context: Context) -> Self:
        evaluation = tuning_samples(context.manifest)
        assert evaluation, "the stage applies only to a manifest that has calibration samples"
        samples = Samples.of(context, CALIBRATION, evaluation.data)
        return cls(context.settings(), samples, Scoring.of(context, samples, evaluation))

    def run(self, job: Job) -> tuple[()]:
        from npumake.fleet.stages.calibration_files import load_calibration
        from npumake.graph.mblt import load_mblt
        from npumake.quantize.tuning import save_tuning

        mblt, statistics = load_mblt(job.upstream["mblt"]), load_calibration(job.upstream)
        save_tuning(api.tune(mblt, statistics, self.settings, self.scoring.evaluation, job.threads), job.output)
        return ()


def tuning_samples(manifest: Manifest) -> Evaluation | None:
    """The calibration's samples. Under an accuracy budget they are scored as the evaluation scores its own."""
    data, evaluation = manifest.calibration, manifest.evaluation
    if not (data and evaluation and "max_accuracy_drop" in manifest.settings.quantization.budget):
        return Evaluation(data) if data else None
    return replace(evaluation, data=data, held_out=False, labels=manifest.calibration_labels or evaluation.labels)


STAGE = Stage(
    name="tune",
    file="tuning.npz",
    spec=TuneSpec,
    needs=("mblt", "stats", "sensitivity"),
    libraries=(*FLOAT_LIBRARIES, *REWRITING_LIBRARIES, *SCORING_LIBRARIES),
    cost=Cost(weight_copies=24, activation_bytes=48, passes=100),
    applies_to=lambda manifest: manifest.settings.quantization.needs_tuning and manifest.calibration,
    runs_vendor_tools=True,
)
