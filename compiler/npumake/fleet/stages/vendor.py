"""The vendor stage: hands the model and its samples to Mobilint's own compiler."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from npumake.config.settings import Settings
from npumake.config.target import NativeTarget, Target
from npumake.fleet.keys.ingredients import CALIBRATION
from npumake.fleet.keys.inputs import KeyedInput, KeyInputs
from npumake.fleet.manifest.vendor import Vendor
from npumake.fleet.stages.model_files import ModelFiles
from npumake.fleet.stages.samples import Samples
from npumake.fleet.stages.stage import AFTER_PLACEMENT, FLOAT_LIBRARIES, Context, Cost, Job, Spec, Stage
from npumake.frontends.source.source import Source

if TYPE_CHECKING:
    from npumake.toolchains.mobilint.hand_over import VendorPackage


@dataclass(frozen=True)
class VendorFigures:
    vendor: "VendorPackage"


@dataclass(frozen=True)
class VendorCall(KeyedInput):
    """The key has the config as it will be written, so a setting that the vendor is not told rebuilds nothing."""

    vendor: Vendor
    target: str
    config: Mapping[str, Any]
    withheld: Sequence[str]

    def add_to(self, key: KeyInputs) -> None:
        told = {"target": self.target, "config": self.config, "withheld": self.withheld}
        key.add_setting("vendor", told | {"version": self.vendor.version, "command": self.vendor.command})


@dataclass(frozen=True)
class VendorSpec(Spec):
    call: VendorCall
    model: ModelFiles
    settings: Settings
    target: Target
    samples: Samples | None

    @classmethod
    def of(cls, context: Context) -> Self:
        from npumake.toolchains.mobilint.config import vendor_config

        manifest, vendor, target = context.manifest, context.manifest.vendor, context.target
        assert vendor and target
        call = VendorCall(vendor, target.name, *vendor_config(manifest.settings, vendor.config, vendor.preset))
        samples = Samples.of(context, CALIBRATION, manifest.calibration) if manifest.calibration else None
        return cls(call, ModelFiles.of(context, None), context.settings(), target, samples)

    def run(self, job: Job) -> Iterator[VendorFigures]:
        from npumake.toolchains.mobilint.hand_over import HandOver, VendorCompiler
        from npumake.toolchains.registry import toolchain_named

        call, vendor = self.call, self.call.vendor
        compiler = VendorCompiler((vendor.program, *vendor.command[1:]), vendor.version, call.config, call.withheld)
        source = self.model.origin if isinstance(self.model.origin, Source) else None
        data = self.samples.data if self.samples else None
        handed = HandOver(compiler, self.target, job.upstream["import"], source, self.settings, data, job.output)
        yield VendorFigures(toolchain_named("mobilint").emit(handed))


STAGE = Stage(
    name="vendor",
    file="vendor.mxq",
    spec=VendorSpec,
    needs=("import",),
    libraries=(*FLOAT_LIBRARIES, "pillow", "scipy"),
    never_runs=AFTER_PLACEMENT,
    cost=Cost(weight_copies=24, activation_bytes=48, passes=100),  # Not known: as for the dearest of our own.
    applies_to=lambda manifest: manifest.vendor,
    serves=lambda _, target: isinstance(target, NativeTarget),
    comes_with="eval",
    is_package=True,
    is_opaque=True,
)
