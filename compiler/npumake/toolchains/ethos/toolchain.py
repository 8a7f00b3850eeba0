"""Arm's Ethos-U: the body as a TFLite file in integers, which Vela compiles. CPU segments stay float ONNX."""

from collections.abc import Callable, Mapping, Sequence

from npumake.config.target import EthosTarget, Target
from npumake.errors import NpumakeError
from npumake.graph.entry_points import Device
from npumake.lowering.constraints import Constraint, NpuLimits
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.quantize.per_tensor.rules import PerTensorRules, Speeds, Wide
from npumake.toolchains.device import (
    Deployment,
    DeviceJob,
    DeviceStep,
    DeviceToolchain,
    ProgramFiles,
    RunnerName,
    numbered,
)
from npumake.toolchains.ethos import constraints
from npumake.toolchains.ethos.accounts import layer_accounts
from npumake.toolchains.ethos.installation import versions
from npumake.toolchains.ethos.systems import accelerator_of
from npumake.toolchains.ethos.vela import COMPILED, PORTABLE, compiled
from npumake.toolchains.interface import Runner
from npumake.toolchains.qdq.deployed import with_cpu_steps
from npumake.toolchains.rewrites.simplify import simplified
from npumake.toolchains.tflite.ops.activations import PROBABILITIES, TANGENTS
from npumake.toolchains.tflite.tensors import symmetric
from npumake.toolchains.tflite.writer import tflite_model

_FIXED_GRIDS = {
    "Sigmoid": PROBABILITIES,
    "Softmax": PROBABILITIES,
    "Tanh": TANGENTS,
    "HardSigmoid": {16: symmetric(1.0)},
}
"""A HardSigmoid whose grid ends at 1 needs no operator to clip it there."""
_SPEEDS = {"u55": (0.75, 1 / 8, 1 / 32), "u65": (0.6, 1 / 32, 1 / 32), "u85": (0.7, 1 / 32, 1 / 25)}
"""By generation: the fields of `Speeds` in one cycle, as shares of the NPU's size. They are fitted to Vela's cycles."""
WIDE_SLOWDOWN = 1.7


class EthosToolchain(DeviceToolchain):
    """Placement and quantization need neither Vela nor LiteRT, so those are loaded only to emit and to run."""

    runner_name = RunnerName.LITERT

    def limits(self, target: Target) -> NpuLimits:
        return constraints.LIMITS

    def constraints(self, target: Target) -> Mapping[str, Sequence[Constraint]]:
        return constraints.CONSTRAINTS

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        generation, macs = accelerator_of(EthosTarget.of(target))
        dense, depthwise, elements = (macs * share for share in _SPEEDS[generation])
        return PerTensorRules(
            wide=Wide.SYMMETRIC_16,
            same_grid=frozenset({"Max", "Min", "Resize", "Upsample"}),
            fixed_grids={(op, bits): grid for op, grids in _FIXED_GRIDS.items() for bits, grid in grids.items()},
            narrow_only=frozenset() if generation == "u85" else frozenset({"MatMul"}),
            speeds=Speeds(dense, depthwise, elements, WIDE_SLOWDOWN),
        )

    def emit(self, job: DeviceJob) -> Deployment:
        target = EthosTarget.of(job.target)
        return with_cpu_steps(job, [_compiled_body(body, target, index) for index, body in enumerate(job.bodies)])

    def cycle_estimator(self, target: Target) -> Callable[[PerTensorGraph], int | None]:
        return lambda body: _compiled_body(body, EthosTarget.of(target)).estimate.cycles

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        """The reference kernels use one thread, whatever `threads` says."""
        versions()
        from npumake.toolchains.tflite.runner import LiteRtRunner

        if (file := numbered(PORTABLE, program.index)) not in program.files:
            raise NpumakeError(f"the package has no {file} among its deployed files\n  build it again")
        return LiteRtRunner(program.files[file]).checked()


def _compiled_body(body: PerTensorGraph, target: EthosTarget, index: int = 0) -> Deployment:
    versions()
    from npumake.toolchains.tflite.flatbuffer import builtin_results, serialized

    model = tflite_model(simplified(body))
    result = compiled(portable := serialized(model), target)
    ports = list(model.inputs.values()), list(model.outputs.values())
    plain, optimized = numbered(PORTABLE, index), numbered(COMPILED, index)
    step = DeviceStep(Device.NPU.value, "tflite-micro", optimized, *ports, plain, {"accelerator": target.accelerator})
    accounts = layer_accounts(body, model, builtin_results(result.file), result.refusals)
    return Deployment({plain: portable, optimized: result.file}, [step], accounts, result.estimate)


TOOLCHAIN = EthosToolchain()
