"""ONNX models as the files of deploy/, and the NPU segment cut back out of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from npumake.errors import NpumakeError
from npumake.graph.entry_points import Device, segment_kinds, segment_names
from npumake.graph.model import Graph, Node
from npumake.graph.storage import graph_from, is_one_file, proto_to_save, save_graph, serialized
from npumake.toolchains.device import Deployment, DeviceJob, DeviceStep, ProgramFiles, VendorEstimate
from npumake.toolchains.qdq.ports import ports_of

MODEL = "model.onnx"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="npumake-") as folder:
        yield Path(folder)


def files_of(graph: Graph, name: str) -> dict[str, bytes]:
    """The model's file and, past protobuf's limit, the file of its weights."""
    if is_one_file(graph):
        return {name: b"".join(serialized(proto_to_save(graph, Path(name)), graph))}
    with scratch_folder() as folder:
        save_graph(graph, folder / name)
        return {file.name: file.read_bytes() for file in sorted(folder.iterdir())}


def graph_in(files: Mapping[str, bytes], name: str) -> Graph:
    if name not in files:
        raise NpumakeError(f"the package has no {name} among its deployed files\n  build it again")
    with scratch_folder() as folder:
        if (sidecar := f"{name}.data") in files:
            (folder / sidecar).write_bytes(files[sidecar])
        return graph_from(memoryview(files[name]), folder / name)


def body_in(program: ProgramFiles, name: str = MODEL) -> Graph:
    """The part of a deployed model that leads from the program's inputs to its outputs."""
    graph = graph_in(program.files, name)
    inputs, outputs = ([graph.tensors[each] for each in side] for side in (program.inputs, program.outputs))
    needed, nodes = set(outputs), list[Node]()
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            nodes.append(node)
            needed.update(tensor for tensor in node.operands if tensor not in inputs)
    return graph.extract(nodes[::-1], inputs, outputs)


def with_cpu_steps(job: DeviceJob, bodies: Sequence[Deployment]) -> Deployment:
    """The deployments of the NPU's segments, among the job's CPU segments as float ONNX files."""
    files, steps, remaining = dict[str, bytes](), list[DeviceStep](), iter(bodies)
    devices = [Device.CPU if isinstance(each, Graph) else Device.NPU for each in job.segments]
    for segment, name in zip(job.segments, segment_names(segment_kinds(devices)), strict=True):
        if isinstance(segment, Graph):
            files |= files_of(segment, f"{name}.onnx")
            steps.append(DeviceStep(Device.CPU.value, "onnxruntime", f"{name}.onnx", *ports_of(segment)))
        else:
            files |= (body := next(remaining)).files
            steps += body.steps
    accounts = {name: account for body in bodies for name, account in body.accounts.items()}
    return Deployment(files, steps, accounts, VendorEstimate.of_all([body.estimate for body in bodies]))
