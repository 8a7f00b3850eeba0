"""The Rockchip toolchain: int8 QDQ ONNX, which rknn-toolkit2 compiles with the scales that it is given."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from npumake.config.target import RknnTarget, Target
from npumake.errors import NpumakeError, listing
from npumake.graph.entry_points import Device
from npumake.graph.model import Graph, Node
from npumake.lowering.constraints import Constraint
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.quantize.per_tensor.rules import PerTensorRules, Speeds
from npumake.toolchains.device import (
    Deployment,
    DeviceJob,
    DeviceStep,
    DeviceToolchain,
    ProgramFiles,
    RunnerName,
    numbered,
)
from npumake.toolchains.interface import Runner
from npumake.toolchains.qdq.accounts import accounts_by_source
from npumake.toolchains.qdq.deployed import MODEL, body_in, files_of, scratch_folder, with_cpu_steps
from npumake.toolchains.qdq.opsets import body_in_opset, in_opset
from npumake.toolchains.qdq.pairs import paired
from npumake.toolchains.qdq.ports import ports_of
from npumake.toolchains.qdq.runner import CheckedRunner
from npumake.toolchains.qdq.style import QdqStyle
from npumake.toolchains.qdq.whole import around, opset_for
from npumake.toolchains.qdq.worker import VendorScript, Worker
from npumake.toolchains.rknn import script
from npumake.toolchains.rknn.constraints import CONSTRAINTS, FLOAT_ONLY
from npumake.toolchains.rknn.installation import TOOLKIT, python, versions
from npumake.toolchains.rknn.layer_table import missing_operators, node_accounts, tagged
from npumake.toolchains.rknn.rewrites import for_rknn

OPSET = 19
STYLE = QdqStyle(
    integer_biases=False, rounds_before_clips=True, shifts_weights=True, least_opset=OPSET, highest_opset=OPSET
)
"""The toolkit rounds weights whose zero points are 0 a second time, to steps that are 128/127 as large."""
BODY = "body.onnx"
_ENVIRONMENT = {
    "PYTHONPATH": "",
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TMPDIR": ".",
}
_WIDE_RANGES = ("Log", "Reciprocal", "ReduceSumSquare", "Sqrt")


class RknnToolchain(DeviceToolchain):
    runner_name = RunnerName.RKNN

    def constraints(self, target: Target) -> Mapping[str, Sequence[Constraint]]:
        return CONSTRAINTS

    def per_tensor_rules(self, target: Target) -> PerTensorRules:
        speeds = Speeds(macs=1024, depthwise_macs=64, elements=16, wide_slowdown=2.5)
        return PerTensorRules(wide_only=FLOAT_ONLY, speeds=speeds)

    def emit(self, job: DeviceJob) -> Deployment:
        """Compile the whole model if it has one body and the toolkit takes it, and else each body alone."""
        bodies, compiler = [body_in_opset(for_rknn(each), OPSET) for each in job.bodies], _script(job.target)
        quantized = [paired(body, STYLE) for body in bodies]
        whole = around(job, [in_opset(each, opset_for(job, STYLE)) for each in quantized])
        files = files_of(whole, MODEL)

        def deployment(index: int, model: Graph, portable_file: str) -> Deployment:
            (compiled, log), file = _compiled(compiler, model, bodies[index]), numbered(script.COMPILED, index)
            step = DeviceStep(Device.NPU.value, "rknn", file, *ports_of(model), portable_file, compiler.request)
            accounts = accounts_by_source(bodies[index], node_accounts(bodies[index], log, job.bodies[index]))
            return Deployment(files | files_of(model, portable_file) | {file: compiled}, [step], accounts)

        if len(bodies) == 1 and self._may_take_all(job, whole):
            with suppress(*() if len(job.segments) == 1 else [NpumakeError]):
                return deployment(0, whole, MODEL)
        return with_cpu_steps(job, [deployment(n, each, numbered(BODY, n)) for n, each in enumerate(quantized)])

    def _may_take_all(self, job: DeviceJob, whole: Graph) -> bool:
        """The toolkit drops an input that nothing reads, and computes the CPU segments in float16."""
        nodes = (node for segment in job.segments if isinstance(segment, Graph) for node in segment.nodes)
        return (
            whole.opset == OPSET
            and all(whole.consumers[tensor] and tensor not in whole.outputs for tensor in whole.inputs)
            and all(not self.rejections(node, job.target) and _suits_float16(node) for node in nodes)
        )

    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        """The simulator uses one thread, whatever `threads` says."""
        body = in_opset(body_in(program), OPSET)
        return CheckedRunner(body, Worker(_script(target), body).run)


def _suits_float16(node: Node) -> bool:
    constants = (tensor.array for tensor in node.inputs if tensor.is_constant and tensor.is_float)
    divides = node.op == "Div" and not node.inputs[1].is_constant
    largest = max((np.abs(each).max(initial=0) for each in constants), default=0)
    return node.op not in _WIDE_RANGES and not divides and bool(largest <= np.finfo(np.float16).max)


def _compiled(compiler: VendorScript, model: Graph, body: PerTensorGraph) -> tuple[bytes, str]:
    """The compiled file, and the compiler's log."""
    with scratch_folder() as folder:
        log = compiler.compile(tagged(model, body), folder)
        if missing := missing_operators(log):
            raise NpumakeError(
                f"{compiler.target.name}: Rockchip's runtime has no kernel for {listing(missing)}\n"
                "  to keep that layer on the CPU, end the body before it:  compile: {body: {outputs: [...]}}"
            )
        return (folder / script.COMPILED).read_bytes(), log


def _script(target: Target) -> VendorScript:
    versions()
    chip = RknnTarget.of(target)
    return VendorScript(TOOLKIT, python(), Path(script.__file__), chip, {"platform": chip.platform}, _ENVIRONMENT)


TOOLCHAIN = RknnToolchain()
