"""The sensitivity stage: measures how much noise in each tensor harms the outputs, for the per-tensor quantizer."""

from dataclasses import dataclass
from typing import Self

from npumake import api
from npumake.config.settings import Settings
from npumake.config.target_fit import is_per_tensor
from npumake.fleet.keys.ingredients import CALIBRATION, HELD_OUT_OF_CALIBRATION
from npumake.fleet.keys.inputs import keyed_as
from npumake.fleet.stages.samples import Samples
from npumake.fleet.stages.stage import FLOAT_LIBRARIES, Context, Cost, Job, Spec, Stage


@dataclass(frozen=True)
class SensitivitySpec(Spec):
    settings: Settings
    samples: Samples
    hold_out: bool = keyed_as(HELD_OUT_OF_CALIBRATION)

    @classmethod
    def of(cls, context: Context) -> Self:
        data, evaluation = context.manifest.calibration, context.manifest.evaluation
        assert data, "the stage applies only to a manifest that has calibration samples"
        return cls(context.settings(), Samples.of(context, CALIBRATION, data), bool(evaluation and evaluation.held_out))

    def run(self, job: Job) -> tuple[()]:
        from npumake.graph.storage import load_graph
        from npumake.quantize.per_tensor.sensitivity import save_sensitivity

        graph = load_graph(job.upstream["import"])
        found = api.measure_sensitivity(graph, self.settings, self.samples.data, self.hold_out, job.threads)
        save_sensitivity(found, job.output)
        return ()


STAGE = Stage(
    name="sensitivity",
    file="sensitivity.npz",
    spec=SensitivitySpec,
    needs=("import",),
    libraries=(*FLOAT_LIBRARIES, "pillow", "scipy"),
    cost=Cost(weight_copies=8, activation_bytes=24, passes=30),
    applies_to=lambda manifest: manifest.calibration,
    serves=lambda manifest, target: is_per_tensor(manifest.settings, target),
    per_target=False,
)
