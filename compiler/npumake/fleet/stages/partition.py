"""The partition stage: reports what runs on the NPU, what on the CPU, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from npumake import api
from npumake.errors import warn
from npumake.files import write_json
from npumake.fleet.stages.stage import AFTER_PLACEMENT, FLOAT_LIBRARIES, Cost, Job, Spec, Stage

if TYPE_CHECKING:
    from npumake.graph.mblt import Mblt


@dataclass(frozen=True)
class BoundaryTensor:
    name: str
    shape: Sequence[int | None] | None


@dataclass(frozen=True)
class PartitionFigures:
    npu_mac_share: float | None
    unknown_reason: str | None
    boundary: dict[str, list[BoundaryTensor]]
    """The "inputs" and "outputs" of the NPU's segments."""


@dataclass(frozen=True)
class PartitionSpec(Spec):
    def run(self, job: Job) -> Iterator[PartitionFigures]:
        from npumake.graph.mblt import load_mblt

        yield write_report(load_mblt(job.upstream["mblt"]), job.output)


def write_report(mblt: "Mblt", file: Path) -> PartitionFigures:
    report = api.report_partition(mblt)
    write_json(file, report.to_json())
    for warning in report.warnings:
        warn(warning)
    sides = {"inputs": mblt.body.inputs, "outputs": mblt.body.outputs}
    boundary = {side: [BoundaryTensor(each.name, each.dims) for each in tensors] for side, tensors in sides.items()}
    return PartitionFigures(report.npu_mac_share, report.unknown_reason, boundary)


STAGE = Stage(
    name="partition",
    file="partition.json",
    spec=PartitionSpec,
    needs=("mblt",),
    libraries=(*FLOAT_LIBRARIES, "scipy"),
    never_runs=AFTER_PLACEMENT,
    cost=Cost(weight_copies=3),
    comes_with="mxq",
    is_light=True,
)
