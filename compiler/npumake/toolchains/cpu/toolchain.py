"""The CPU toolchain: QDQ ONNX in the form that onnxruntime turns into integer kernels."""

from collections.abc import Mapping, Sequence

from npumake.config.target import Target
from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.lowering.constraints import Constraint
from npumake.quantize.per_tensor.rules import PerTensorRules, Speeds
from npumake.toolchains.cpu.accounts import node_accounts
from npumake.toolchains.cpu.constraints import CONSTRAINTS, FLOAT_ONLY
from npumake.toolchains.cpu.rewrites import for_integer_kernels
from npumake.toolchains.cpu.session import IntegerSession
from npumake.toolchains.device import Deployment, DeviceJob, DeviceStep, DeviceToolchain, ProgramFiles, RunnerName
from npumake.toolchains.interface import Runner
from npumake.toolchains.qdq.accounts import accounts_by_source
from npumake.toolchains.qdq.deployed import MODEL, body_in, files_of
from npumake.toolchains.qdq.pairs import paired
from npumake.toolchains.qdq.ports import ports_of
from npumake.toolchains.qdq.runner import CheckedRunner
from npumake.toolchains.qdq.style import QdqStyle
from npumake.toolchains.qdq.whole import around, restated_bodies

LARGEST_PAIR = 128
"""x86 CPUs without VNNI add two products of uint8 and int8 in 16 bits, which hold 255 × 128 but not 255 × 129."""
STYLE = QdqStyle(
    unsigned=True, rounds_before_clips=True, folds_gains=True, largest_signed_pair=LARGEST_PAIR, least_opset=19
)


class CpuToolchain(DeviceToolchain):
    runner_name = RunnerName.ONNXRUNTIME

    def constraints(self, target: Target) -> Mapping[str, Sequence[Constraint]]:
        return CONSTRAINTS

    def speedup(self, target: Target) -> float:
        return self.per_tensor_rules(target).speeds.wide_slowdown

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        return PerTensorRules(
            wide_only=FLOAT_ONLY,
            largest_weight_pair=LARGEST_PAIR,
            speeds=Speeds(macs=64, depthwise_macs=8, elements=8, wide_slowdown=2.5),
        )

    def emit(self, job: DeviceJob) -> Deployment:
        quantized, accounts = [], dict[str, LayerAccount]()
        for body in map(for_integer_kernels, restated_bodies(job, STYLE)):
            quantized.append(paired(body, STYLE))
            accounts |= accounts_by_source(body, node_accounts(body, quantized[-1]))
        whole = around(job, quantized)
        step = DeviceStep(Device.CPU.value, "onnxruntime", MODEL, *ports_of(whole))
        return Deployment(files_of(whole, MODEL), [step], accounts)

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        body = body_in(program)
        return CheckedRunner(body, IntegerSession(body, threads).run)


TOOLCHAIN = CpuToolchain()
