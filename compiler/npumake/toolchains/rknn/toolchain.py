"""The rknn toolchain."""

from npumake.config.target import Target
from npumake.quantize.per_tensor.rules import PerTensorRules, Speeds
from npumake.toolchains.device import Deployment, DeviceJob, DeviceToolchain, ProgramFiles, RunnerName
from npumake.toolchains.interface import Runner


class RknnToolchain(DeviceToolchain):
    runner_name = RunnerName.RKNN

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        return PerTensorRules(speeds=Speeds(macs=1024, depthwise_macs=64, elements=16, wide_slowdown=2.5))

    def emit(self, job: DeviceJob) -> Deployment:
        raise NotImplementedError

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        raise NotImplementedError


TOOLCHAIN = RknnToolchain()
