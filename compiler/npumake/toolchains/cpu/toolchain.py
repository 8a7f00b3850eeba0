"""The cpu toolchain."""

from npumake.config.target import Target
from npumake.quantize.per_tensor.rules import PerTensorRules, Speeds
from npumake.toolchains.device import Deployment, DeviceJob, DeviceToolchain, ProgramFiles, RunnerName
from npumake.toolchains.interface import Runner


class CpuToolchain(DeviceToolchain):
    runner_name = RunnerName.ONNXRUNTIME

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        return PerTensorRules(speeds=Speeds(macs=64, depthwise_macs=8, elements=8, wide_slowdown=2.5))

    def emit(self, job: DeviceJob) -> Deployment:
        raise NotImplementedError

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        raise NotImplementedError


TOOLCHAIN = CpuToolchain()
