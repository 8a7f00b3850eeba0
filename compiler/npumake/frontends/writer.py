"""Writes a graph node by node, for front ends that have no converter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Graph
from npumake.graph.passes.convert import freeze, new_constant


class GraphWriter:
    """Builds an ONNX graph, and names each node after `scope`, the layer that it is part of."""

    def __init__(self, name: str, inputs: Sequence[ir.Value], opset: int) -> None:
        self.graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": opset}, name=name)
        self.scope = ""
        self._names: set[str] = set()

    def add(self, op: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a node. Numbers and arrays among its inputs become constants."""
        name = f"{self.scope}/{op}" if self.scope in self._names else self.scope
        name += f"_{len(self.graph)}" * (name in self._names)
        self._names.add(name)
        values = [
            each if each is None or isinstance(each, ir.Value) else self._constant(f"{name}.{index}", each)
            for index, each in enumerate(inputs)
        ]
        self.graph.append(ir.node(op, values, attributes, outputs=[ir.Value(name=f"{name}:0")], name=name))
        return self.graph[-1].outputs[0]

    def slice(self, x: ir.Value, axis: int, start: int, stop: int) -> ir.Value:
        return self.add("Slice", x, [start], [stop], [axis])

    def finished(self, outputs: Sequence[ir.Value]) -> Graph:
        self.graph.outputs.extend(outputs)
        return freeze(ir.Model(self.graph, ir_version=10))

    def _constant(self, name: str, numbers: Any) -> ir.Value:
        array = np.asarray(numbers)
        return new_constant(self.graph, name, array.astype(np.float32) if array.dtype == np.float64 else array)
