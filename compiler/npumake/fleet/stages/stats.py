"""The stats stage: runs the calibration samples through the float graph, and records each tensor's statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from npumake import api
from npumake.config.settings import Settings
from npumake.errors import NpumakeError, warn
from npumake.fleet.keys.ingredients import CALIBRATION, HELD_OUT_OF_CALIBRATION, PROVIDER
from npumake.fleet.keys.inputs import keyed_as
from npumake.fleet.stages.samples import Samples
from npumake.fleet.stages.stage import FLOAT_LIBRARIES, Context, Cost, Job, Spec, Stage
from npumake.graph.devices import CPU, provider_of


@dataclass(frozen=True)
class SampleCounts:
    samples: int
    samples_run: int
    """The rest were found in stored shards."""


@dataclass(frozen=True)
class StatsSpec(Spec):
    settings: Settings
    samples: Samples | None
    """Only the imported graph tells whether the model is already quantized, and so needs none."""
    hold_out: bool | None = keyed_as(HELD_OUT_OF_CALIBRATION)
    provider: str = keyed_as(PROVIDER)

    @classmethod
    def of(cls, context: Context) -> Self:
        settings, data, evaluation = context.settings(), context.manifest.calibration, context.manifest.evaluation
        samples = Samples.of(context, CALIBRATION, data) if data else None
        hold_out = bool(evaluation and evaluation.held_out) if data else None
        return cls(settings, samples, hold_out, provider_of(settings.device))

    def run(self, job: Job) -> Iterator[SampleCounts]:
        from npumake.graph.storage import load_graph
        from npumake.quantize.calibrate.statistics import save_statistics

        graph, data = load_graph(job.upstream["import"]), self.samples.data if self.samples else None
        statistics = api.calibrate(graph, self._on_planned_device(), data, bool(self.hold_out), job.threads, job.shards)
        save_statistics(statistics, job.output)
        yield SampleCounts(statistics.samples, job.shards.samples_run)

    def _on_planned_device(self) -> Settings:
        """The settings under which this machine calibrates with the provider that is in the key."""
        if (provider := provider_of(self.settings.device)) == self.provider:
            return self.settings
        if self.provider != CPU:
            raise NpumakeError(
                f"the build was planned for onnxruntime's {self.provider}, but this machine has {provider}\n"
                "  start the build on a machine like this one, or set  device: cpu"
            )
        warn(
            "device: gpu: the machine that started the build has no GPU, so the CPU calibrates\n"
            "  start it on one that has"
        )
        return self.settings.replaced(device="cpu")


STAGE = Stage(
    name="stats",
    file="stats.npz",
    spec=StatsSpec,
    needs=("import",),
    libraries=(*FLOAT_LIBRARIES, "llvmlite", "numba", "pillow", "scipy"),
    cost=Cost(weight_copies=5, activation_bytes=12, passes=3),
    per_target=False,
)
