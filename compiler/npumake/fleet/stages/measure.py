"""The measure stage: times the deployed files, for a target that this machine is one of."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Self

from npumake.config.cores import cpu_name
from npumake.config.figures import FigureSource
from npumake.config.settings import Settings
from npumake.errors import collected_warnings
from npumake.files import write_json
from npumake.fleet.keys.ingredients import CALIBRATION, MACHINE
from npumake.fleet.keys.inputs import keyed_as
from npumake.fleet.stages.samples import Samples
from npumake.fleet.stages.stage import CODE_GENERATOR, FLOAT_LIBRARIES, Context, Cost, Job, Spec, Stage

VERSION = 1


@dataclass(frozen=True)
class MeasuredFigures:
    latency_ms: float
    memory_bytes: int
    sources: dict[str, FigureSource]


@dataclass(frozen=True)
class NotMeasured:
    unknown_reason: str


@dataclass(frozen=True)
class MeasureSpec(Spec):
    settings: Settings
    samples: Samples | None
    cpu: str = keyed_as(MACHINE)
    """It is in the key so that a shared cache never gives the time of another kind of machine."""

    @classmethod
    def of(cls, context: Context) -> Self:
        data = context.manifest.calibration
        samples = Samples.of(context, CALIBRATION, data.for_check(False)) if data else None
        return cls(context.settings(), samples, context.shared(cpu_name))

    def run(self, job: Job) -> Iterator[MeasuredFigures | NotMeasured]:
        from npumake.evaluate.timing import example_inputs, measure, obstacle
        from npumake.graph.mblt import load_mblt
        from npumake.package.mxq import load_mxq

        package, header = load_mxq(job.upstream["mxq"]), {"version": VERSION, "cpu": self.cpu}
        if reason := obstacle(package):
            write_json(job.output, header | {"unknown_reason": reason})
            yield NotMeasured(reason)
            return
        graph, data = load_mblt(job.upstream["mblt"]).graph, self.samples.data if self.samples else None
        with collected_warnings():  # Calibration has given those about these samples.
            inputs = example_inputs(graph, package, self.settings, data)
        found = measure(package, inputs)
        write_json(job.output, header | asdict(found))
        sources = {**package.figures.sources, "latency_ms": FigureSource.MEASURED}
        yield MeasuredFigures(found.latency_ms, found.memory_bytes, sources)


STAGE = Stage(
    name="measure",
    file="measured.json",
    spec=MeasureSpec,
    needs=("mblt", "mxq"),
    libraries=(*FLOAT_LIBRARIES, "pillow", "scipy"),
    never_runs=CODE_GENERATOR,
    cost=Cost(weight_copies=8, activation_bytes=16),
    serves=lambda _, target: target.is_this_machine,
    comes_with="mxq",
    runs_vendor_tools=True,
    is_measurement=True,
    is_light=True,  # Or a cluster would run it on another machine than the key names.
)
