"""Runs a TFLite file on LiteRT's reference kernels, against which Arm tests its chips."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, helper

from npumake.graph.model import Graph
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.device import DevicePort
from npumake.toolchains.interface import Runner
from npumake.toolchains.qdq.runner import CheckedRunner
from npumake.toolchains.tflite.flatbuffer import stored_ports


class LiteRtRunner:
    """Takes and gives real values in the model's layouts. Threads that call `run` at once each get an interpreter."""

    def __init__(self, data: bytes) -> None:
        self._data, self._ports = data, stored_ports(data)
        self._idle, self._lock = [self._loaded()], threading.Lock()
        self._inputs, self._outputs = (
            {each["name"]: each["index"] for each in details}
            for details in (self._idle[0].get_input_details(), self._idle[0].get_output_details())
        )

    def checked(self) -> Runner:
        """The same, but for refusing NaN and wrong shapes."""
        ports = [self._ports[name] for name in self._inputs]
        shapes = {port.name: [(port.shape or [])[axis] for axis in _back(port)] for port in ports}
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        return CheckedRunner(Graph(helper.make_model(helper.make_graph([], "ports", inputs, [])), {}), self.run)

    def _loaded(self) -> Any:
        interpreter = Interpreter(model_content=self._data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        interpreter.allocate_tensors()
        return interpreter

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            interpreter = self._idle.pop() if self._idle else self._loaded()
        try:
            for name, index in self._inputs.items():
                port = self._ports[name]
                integers = _grid(port).integers(inputs[name])
                interpreter.set_tensor(index, integers.transpose(port.permutation) if port.permutation else integers)
            interpreter.invoke()
            results = {name: interpreter.get_tensor(index) for name, index in self._outputs.items()}
        finally:
            with self._lock:
                self._idle.append(interpreter)
        return {name: _reals(self._ports[name], integers) for name, integers in results.items()}


def _grid(port: DevicePort) -> Grid:
    return Grid(8 * np.dtype(port.dtype).itemsize, port.scale or 1.0, port.zero_point or 0)


def _back(port: DevicePort) -> list[int]:
    """The transpose from the file's axes to the model's."""
    return np.argsort(port.permutation).tolist() if port.permutation else list(range(len(port.shape or ())))


def _reals(port: DevicePort, integers: Array) -> Array:
    return _grid(port).reals(np.asarray(integers).transpose(_back(port)).copy())
