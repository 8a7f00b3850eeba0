"""ONNX models as the files of deploy/, and the NPU segment cut back out of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from npumake.errors import NpumakeError
from npumake.graph.entry_points import Device
from npumake.graph.model import Graph, Node
from npumake.graph.storage import load_graph, save_graph
from npumake.toolchains.device import Deployment, DeviceJob, DeviceStep, ProgramFiles
from npumake.toolchains.qdq.ports import ports_of

MODEL = "model.onnx"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="npumake-") as folder:
        yield Path(folder)


def files_of(graph: Graph, name: str) -> dict[str, bytes]:
    """The model's file and, past protobuf's limit, the file of its weights."""
    with scratch_folder() as folder:
        save_graph(graph, folder / name)
        return {file.name: file.read_bytes() for file in sorted(folder.iterdir())}


def graph_in(files: Mapping[str, bytes], name: str) -> Graph:
    if name not in files:
        raise NpumakeError(f"the package has no {name} among its deployed files\n  build it again")
    with scratch_folder() as folder:
        for each in files.keys() & {name, f"{name}.data"}:
            (folder / each).write_bytes(files[each])
        return load_graph(folder / name)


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


def with_cpu_steps(job: DeviceJob, body: Deployment) -> Deployment:
    """The deployment of the body alone, between the job's CPU segments as float ONNX files."""
    files, steps = dict(body.files), list[DeviceStep]()
    for segment in job.segments:
        if isinstance(segment, Graph):
            name = "cpu_tail.onnx" if body.steps[0] in steps else "cpu_head.onnx"
            files |= files_of(segment, name)
            steps.append(DeviceStep(Device.CPU.value, "onnxruntime", name, *ports_of(segment)))
        else:
            steps += body.steps
    return replace(body, files=files, steps=steps)
