"""Arm's Ethos-U, through Vela."""

from npumake.config.target import Target
from npumake.quantize.per_tensor.graph import Grid
from npumake.quantize.per_tensor.rules import PerTensorRules, Wide
from npumake.toolchains.device import Deployment, DeviceJob, DeviceToolchain, ProgramFiles, RunnerName
from npumake.toolchains.interface import Runner

RULES = PerTensorRules(
    wide=Wide.SYMMETRIC_16,
    same_grid=frozenset({"AveragePool", "Resize", "Max", "Min"}),
    fixed_grids={
        ("Sigmoid", 8): Grid(8, 2**-8, -128),
        ("Sigmoid", 16): Grid(16, 2**-15, 0),
        ("Softmax", 8): Grid(8, 2**-8, -128),
        ("Softmax", 16): Grid(16, 2**-15, 0),
        ("Tanh", 8): Grid(8, 2**-7, 0),
        ("Tanh", 16): Grid(16, 2**-15, 0),
    },
)


class EthosToolchain(DeviceToolchain):
    runner_name = RunnerName.LITERT

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        return RULES

    def emit(self, job: DeviceJob) -> Deployment:
        raise NotImplementedError

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        raise NotImplementedError


TOOLCHAIN = EthosToolchain()
