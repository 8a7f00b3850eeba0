"""The qnn toolchain."""

from npumake.config.target import Target
from npumake.quantize.per_tensor.rules import PerTensorRules, Speeds, Wide
from npumake.toolchains.device import Deployment, DeviceJob, DeviceToolchain, ProgramFiles, RunnerName
from npumake.toolchains.interface import Runner


class QnnToolchain(DeviceToolchain):
    runner_name = RunnerName.ONNXRUNTIME

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        return PerTensorRules(wide=Wide.ASYMMETRIC_16, speeds=Speeds(macs=4096, depthwise_macs=512, elements=64))

    def emit(self, job: DeviceJob) -> Deployment:
        raise NotImplementedError

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        raise NotImplementedError


TOOLCHAIN = QnnToolchain()
