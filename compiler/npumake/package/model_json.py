"""model.json: all that an application needs to know to run the files in deploy/."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from npumake.config.preprocessing import steps_to_data
from npumake.config.settings import Settings
from npumake.graph.interface import TensorType, fixed_inputs
from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph
from npumake.lowering.encodings import port_encoding
from npumake.package.outline import lacks_cpu_head
from npumake.toolchains.device import DeviceJob, DevicePort, DeviceStep
from npumake.version import __version__

MODEL_JSON = "model.json"
VERSION = 1


def model_json(
    mblt: Mblt, job: DeviceJob, steps: Sequence[DeviceStep], settings: Settings, versions: Mapping[str, str]
) -> bytes:
    preprocessing = [] if lacks_cpu_head(mblt) else steps_to_data(settings.preprocessing)
    steps = [_with_source_scales(step, mblt.graph) for step in steps]
    document = {
        "version": VERSION,
        "target": job.target.name,
        "inputs": _ports(job.inputs, (port for step in reversed(steps) for port in step.inputs)),
        "outputs": _ports(job.outputs, (port for step in steps for port in step.outputs)),
        "fixed_inputs": fixed_inputs(mblt.graph),
        "state": [asdict(each) for each in mblt.state],
        "preprocessing": [{key: value for key, value in step.items() if key != "fuse"} for step in preprocessing],
        "segments": [asdict(step) for step in steps],
        "tools": {"npumake": __version__, **versions},
    }
    return json.dumps(document, indent=2, allow_nan=False).encode() + b"\n"


def _with_source_scales(step: DeviceStep, graph: Graph) -> DeviceStep:
    """Say what the integer inputs and outputs of an already quantized source stand for."""
    ends = {tensor.name: tensor for tensor in (*graph.inputs, *graph.outputs)}

    def described(port: DevicePort) -> DevicePort:
        tensor = ends.get(port.name)
        if not (tensor and tensor.dtype and (encoding := port_encoding(graph, tensor)) and encoding.axis is None):
            return port
        return replace(port, scale=encoding.scale[0], zero_point=int(encoding.stored(np.zeros(()), tensor.dtype)))

    return replace(step, inputs=[*map(described, step.inputs)], outputs=[*map(described, step.outputs)])


def _ports(tensors: Sequence[TensorType], deployed: Iterable[DevicePort]) -> list[dict[str, Any]]:
    """Each tensor as the last of the `deployed` ports of its name has it, or else as the model does."""
    by_name = {port.name: port for port in deployed}
    return [asdict(by_name.get(each.name) or DevicePort(each.name, each.dtype, each.shape)) for each in tensors]
