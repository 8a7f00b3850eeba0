"""Builds a changed copy of a graph, node by node."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npumake.graph.model import Graph, Node, Shape
from npumake.graph.storage import beside, is_weight
from npumake.numerics import Array


class GraphEditor:
    """The copy has the original's inputs and outputs. Its nodes are those that are kept or added, in that order."""

    def __init__(self, graph: Graph, sources: Mapping[str, str]) -> None:
        """`sources` has, by node, the name of the imported node that it stands for."""
        self._graph, self._sources, self._nodes = graph, sources, list[onnx.NodeProto]()
        self._constants = {name: tensor.array for name, tensor in graph.tensors.items() if tensor.is_constant}
        self.shapes = {name: tensor.shape for name, tensor in graph.tensors.items()}
        self._taken = {*graph.tensors, *(node.name for node in graph.nodes)}
        self.sources: dict[str, str] = {}

    def fresh(self, name: str) -> str:
        """`name`, or a longer one where a tensor or a node has that."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def tensor(self, name: str, shape: Shape) -> str:
        self.shapes[name := self.fresh(name)] = shape
        return name

    def constant(self, name: str, array: Array) -> str:
        """Add a constant. Real numbers become float32."""
        array = np.asarray(array, np.float32 if array.dtype.kind == "f" else None, order="C")
        self._constants[name := self.tensor(name, array.shape)] = array
        return name

    def keep(self, node: Node, inputs: Mapping[int, str] = {}, outputs: Mapping[int, str] = {}) -> None:
        """Copy a node, with other tensors at the given places among its inputs and outputs."""
        self._nodes.append(copy := onnx.NodeProto())
        copy.CopyFrom(node.proto)
        for names, changed in ((copy.input, inputs), (copy.output, outputs)):
            names.extend([""] * (max(changed, default=-1) + 1 - len(names)))
            for index, name in changed.items():
                names[index] = name
        self.sources[node.name] = self._sources[node.name]

    def add(self, op: str, inputs: Sequence[str], output: str, serving: Node, **attributes: Any) -> str:
        """Add a node on behalf of another, and give its output. The one that writes that node's result has its name."""
        is_own = output == serving.output.name and serving.name not in self.sources
        name = serving.name if is_own else self.fresh(f"{serving.name}.{op}")
        self._nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        self.sources[name] = self._sources[serving.name]
        return output

    def graph(self) -> Graph:
        used = dict.fromkeys(name for node in self._nodes for name in node.input if name in self._constants)
        arrays = {name: self._constants[name] for name in used}
        weights = {name: array for name, array in arrays.items() if is_weight(array.dtype, array.size)}
        constants = [beside(n, a) if n in weights else numpy_helper.from_array(a, n) for n, a in arrays.items()]
        inputs, outputs = ([tensor.name for tensor in side] for side in (self._graph.inputs, self._graph.outputs))
        inner = self._typed(name for node in self._nodes for name in node.output if name and name not in outputs)
        graph = helper.make_graph(
            self._nodes, "body", self._typed(inputs), self._typed(outputs), constants, None, inner
        )
        source = self._graph.proto
        return Graph(
            onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, graph=graph), weights
        )

    def _typed(self, names: Iterable[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, self.shapes[name]) for name in names]
