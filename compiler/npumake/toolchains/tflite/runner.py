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
from npumake.toolchains.interface import Runner
from npumake.toolchains.qdq.runner import CheckedRunner
from npumake.toolchains.tflite.flatbuffer import model_ports


class LiteRtRunner:
    """Takes and gives real values in the model's layouts. Threads that call `run` at once each get an interpreter."""

    def __init__(self, data: bytes) -> None:
        self._data, self._ports = data, model_ports(data)
        self._idle, self._lock = [self._loaded()], threading.Lock()
        self._inputs, self._outputs = self._idle[0].get_input_details(), self._idle[0].get_output_details()

    def checked(self) -> Runner:
        """The same, but for refusing NaN and wrong shapes."""
        names = [each["name"] for each in self._inputs]
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, self._ports[name].shape) for name in names]
        return CheckedRunner(Graph(helper.make_model(helper.make_graph([], "ports", inputs, [])), {}), self.run)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            interpreter = self._idle.pop() if self._idle else self._loaded()
        try:
            for details in self._inputs:
                interpreter.set_tensor(details["index"], self._integers(details, inputs[details["name"]]))
            interpreter.invoke()
            return {each["name"]: self._reals(each, interpreter.get_tensor(each["index"])) for each in self._outputs}
        finally:
            with self._lock:
                self._idle.append(interpreter)

    def _loaded(self) -> Any:
        interpreter = Interpreter(model_content=self._data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        interpreter.allocate_tensors()
        return interpreter

    def _integers(self, details: Mapping[str, Any], reals: Array) -> Array:
        permutation, integers = self._ports[details["name"]].permutation, _grid(details).integers(reals)
        return np.ascontiguousarray(integers.transpose(permutation) if permutation else integers)

    def _reals(self, details: Mapping[str, Any], integers: Array) -> Array:
        shape, permutation = self._ports[details["name"]]
        ordered = integers.transpose(np.argsort(permutation)) if permutation else integers
        return _grid(details).reals(np.ascontiguousarray(ordered).reshape(shape))


def _grid(details: Mapping[str, Any]) -> Grid:
    return Grid(8 * np.dtype(details["dtype"]).itemsize, *details["quantization"])
