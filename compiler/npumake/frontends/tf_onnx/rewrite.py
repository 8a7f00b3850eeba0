"""A short way to write a handler for tf2onnx: a function from a node's inputs to its results."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tf2onnx import constants, tfonnx, utils  # noqa: F401  tfonnx registers the handlers that ours replace.
from tf2onnx.handler import tf_op

_TFLITE_PASS = "com.google.tensorflow"
"""tf2onnx's name for the pass that turns TFLite's operators into TensorFlow's."""
_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


class Rewrite:
    """One of tf2onnx's nodes, and the ONNX nodes that take its place."""

    def __init__(self, graph: Any, node: Any) -> None:
        self._graph, self._node = graph, node
        self.inputs: list[str] = list(node.input)

    def option(self, name: str, default: Any = None) -> Any:
        value = self._node.get_attr_value(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def shape(self, tensor: str) -> list[int]:
        return list(self._graph.get_shape(tensor))

    def make(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add an ONNX node. Each input is a tensor's name, or the numbers of a constant."""
        return self.make_several(op, 1, *inputs, **attributes)[0]

    def make_several(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = utils.make_name(f"{self._node.name}/{op}")
        return list(self._graph.make_node(op, names, attributes, count, name=name).output)

    def activated(self, x: str, function: str) -> str:
        if function in _BOUNDS:
            return self.make("Clip", x, *map(float, _BOUNDS[function]))
        return x if function == "NONE" else self.make({"RELU": "Relu", "TANH": "Tanh"}[function], x)

    def finish(self, *results: str) -> None:
        outputs, shapes, dtypes = list(self._node.output), self._node.output_shapes, self._node.output_dtypes
        self._graph.remove_node(self._node.name)
        for result, output, shape, dtype in zip(results, outputs, shapes, dtypes, strict=True):
            self._graph.make_node("Identity", [result], outputs=[output], shapes=[shape], dtypes=[dtype])

    def _constant(self, value: Any) -> str:
        array = np.array(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return str(self._graph.make_const(utils.make_name("constant"), array).output[0])


Recipe = Callable[[Rewrite], str | tuple[str, ...]]


def converts(*ops: str) -> Callable[[Recipe], Recipe]:
    def register(recipe: Recipe) -> Recipe:
        def handle(graph: Any, node: Any, **_: Any) -> None:
            rewrite = Rewrite(graph, node)
            results = recipe(rewrite)
            rewrite.finish(*([results] if isinstance(results, str) else results))

        for op in ops:
            version, domain = (0, _TFLITE_PASS) if op.startswith("TFL_") else (1, constants.ONNX_DOMAIN)
            tf_op.register_handler(handle, version, [op], domain, {})
        return recipe

    return register
