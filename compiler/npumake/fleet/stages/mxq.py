"""The mxq stage: quantizes the placed model, and has the target's toolchain make the package."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from npumake import api
from npumake.config.data import DecoderSetting
from npumake.config.settings import Settings
from npumake.fleet.keys.ingredients import DECODER
from npumake.fleet.keys.inputs import keyed_as
from npumake.fleet.stages import partition
from npumake.fleet.stages.stage import FLOAT_LIBRARIES, REWRITING_LIBRARIES, Context, Cost, Job, Spec, Stage
from npumake.fleet.store.entries import DEPLOY


@dataclass(frozen=True)
class PackageSize:
    bytes: int


@dataclass(frozen=True)
class DeviceFigures:
    device_bytes: int
    float_layers: int
    """The nodes of the body that are computed in float."""


@dataclass(frozen=True)
class MxqSpec(Spec):
    settings: Settings
    decoder: DecoderSetting | None = keyed_as(DECODER)

    @classmethod
    def of(cls, context: Context) -> Self:
        evaluation = context.manifest.evaluation
        return cls(context.settings(), evaluation.decoder if evaluation else None)

    def run(self, job: Job) -> Iterator[object]:
        from npumake.fleet.stages.calibration_files import load_calibration
        from npumake.graph.mblt import load_mblt, save_mblt
        from npumake.package.deploy_folder import device_bytes, write_deploy_folder
        from npumake.package.mxq import save_mxq
        from npumake.quantize.tuning import load_tuning

        mblt, statistics = load_mblt(job.upstream["mblt"]), load_calibration(job.upstream)
        tuning = load_tuning(job.upstream["tune"]) if "tune" in job.upstream else None
        package = api.build_package(mblt, statistics, self.settings, tuning, job.threads)
        package = api.with_decoder(package, mblt, self.decoder)
        save_mxq(package, job.output)
        if (built := api.as_built(mblt, package)) is not mblt:  # Its files then replace those of the earlier stages.
            save_mblt(built, job.output.with_name(job.upstream["mblt"].name))
            yield partition.write_report(built, job.output.with_name(partition.STAGE.file))
        yield package.figures
        yield PackageSize(job.output.stat().st_size)
        if (size := device_bytes(package)) is not None:
            write_deploy_folder(package, job.output.with_name(DEPLOY))
            yield DeviceFigures(size, sum(each.is_float for each in package.accounts.values()))


STAGE = Stage(
    name="mxq",
    file="model.mxq",
    spec=MxqSpec,
    needs=("mblt", "stats", "sensitivity", "tune"),
    libraries=(*FLOAT_LIBRARIES, *REWRITING_LIBRARIES, "pillow", "scipy"),
    never_runs=("evaluate/detection/polygons",),
    cost=Cost(weight_copies=8, activation_bytes=4),
    runs_vendor_tools=True,
    is_package=True,
)
