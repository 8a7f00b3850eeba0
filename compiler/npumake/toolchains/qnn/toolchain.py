"""The Qualcomm toolchain: QDQ ONNX, whose body onnxruntime's QNN provider compiles to a context binary."""

import platform
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from npumake.config.target import QnnTarget, Target
from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.graph.session import Session
from npumake.graph.storage import load_graph
from npumake.lowering.constraints import Constraint
from npumake.quantize.per_tensor.rules import PerTensorRules, Speeds, Wide
from npumake.toolchains.device import (
    Deployment,
    DeviceJob,
    DeviceStep,
    DeviceToolchain,
    Emulation,
    ProgramFiles,
    RunnerName,
)
from npumake.toolchains.interface import Runner
from npumake.toolchains.qdq.accounts import accounts_by_source
from npumake.toolchains.qdq.deployed import MODEL, body_in, files_of, scratch_folder
from npumake.toolchains.qdq.pairs import paired
from npumake.toolchains.qdq.ports import ports_of
from npumake.toolchains.qdq.runner import CheckedRunner
from npumake.toolchains.qdq.style import WIDE_AND_NARROW_OPSET, QdqStyle
from npumake.toolchains.qdq.whole import around, restated_bodies
from npumake.toolchains.qdq.worker import VendorScript, Worker
from npumake.toolchains.qnn import script
from npumake.toolchains.qnn.accounts import node_accounts
from npumake.toolchains.qnn.constraints import CONSTRAINTS
from npumake.toolchains.qnn.installation import versions
from npumake.toolchains.qnn.rewrites import for_htp
from npumake.toolchains.qnn.splicing import spliced

STYLE = QdqStyle(unsigned=True, rounds_before_clips=True, least_opset=WIDE_AND_NARROW_OPSET)
WIDE_HEADROOM = 1.25
"""The 16-bit kernels drop the low bits of their sums, so a wider range costs more than its rounding."""
EMULATED_MACS = 1.5e9
"""About 20 s of emulation for networks of the size of MobileNet, and less for denser ones."""


class QnnToolchain(DeviceToolchain):
    runner_name = RunnerName.ONNXRUNTIME

    def constraints(self, target: Target) -> Mapping[str, Sequence[Constraint]]:
        return CONSTRAINTS

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        return PerTensorRules(
            wide=Wide.ASYMMETRIC_16,
            wide_headroom=WIDE_HEADROOM,
            same_grid=frozenset({"Resize", "Upsample"}),
            speeds=Speeds(macs=4096, depthwise_macs=512, elements=64),
        )

    def emit(self, job: DeviceJob) -> Deployment:
        """Compile each body alone, since the provider would take the CPU segments too, and compute them in float16."""
        compiler, quantized, compiled, accounts = _script(job.target), [], [], dict[str, LayerAccount]()
        for body in (for_htp(each, QnnTarget.of(job.target)) for each in restated_bodies(job, STYLE)):
            quantized.append(paired(body, STYLE))
            with scratch_folder() as folder:
                compiler.compile(quantized[-1], folder)
                compiled.append(load_graph(folder / script.CONTEXT))
                accounts |= accounts_by_source(body, node_accounts(body, compiled[-1], folder))
        whole = around(job, quantized)
        options = {"provider": "QNNExecutionProvider", "provider_options": compiler.request}
        step = DeviceStep(Device.NPU.value, "onnxruntime-qnn", script.CONTEXT, *ports_of(whole), MODEL, options)
        return Deployment(files_of(whole, MODEL) | files_of(spliced(job, compiled), script.CONTEXT), [step], accounts)

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        """onnxruntime computes each operator in float between its roundings, which no CPU's kernels can saturate."""
        body = body_in(program)
        return CheckedRunner(body, Session(body, threads=threads).run)

    def emulation(self, program: ProgramFiles, target: Target) -> Emulation | None:
        if platform.machine() != "x86_64":
            return None
        body = body_in(program, script.CONTEXT)
        return Emulation(RunnerName.QNN, CheckedRunner(body, Worker(_script(target), body).run), EMULATED_MACS)


def _script(target: Target) -> VendorScript:
    versions()
    chip = QnnTarget.of(target)
    options = {"soc_model": str(chip.soc_model), "htp_arch": str(chip.htp_arch), "offload_graph_io_quantization": "0"}
    return VendorScript("Qualcomm's QNN provider", Path(sys.executable), Path(script.__file__), chip, options, {})


TOOLCHAIN = QnnToolchain()
