"""Collects changes to a quantized graph, and makes the new graph from them."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.storage import beside, is_weight
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights, PerTensorGraph


class Editor:
    """Replaces nodes by others that write the same tensors. `body` itself never changes."""

    def __init__(self, body: PerTensorGraph) -> None:
        self.body, self.graph = body, body.graph
        self._names = {*self.graph.tensors, *(node.name for node in self.graph.nodes)}
        self._weights, self._sources = dict(body.weights), dict(body.sources)
        self._constants: dict[str, Array] = {}
        self._writers: dict[Tensor, onnx.NodeProto] = {}
        self._aliases: dict[str, str] = {}

    def constant(self, name: str, value: Array | Int8Weights) -> str:
        """Add a constant, and return its name, which starts with `name`."""
        name = self._fresh(name)
        if isinstance(value, Int8Weights):
            self._weights[name], value = value, value.reals()
        self._constants[name] = value
        return name

    def rewrite(self, tensor: Tensor, op: str, inputs: Sequence[str], **attributes: Any) -> None:
        """Make `tensor` by this operator. The new node stands for the same source as the one that made it before."""
        old = self.graph.producer[tensor]
        name = old.name if len(old.outputs) == 1 else self._fresh(old.name)
        self._sources[name] = self._sources[old.name]
        self._writers[tensor] = helper.make_node(op, inputs, [tensor.name], name, **attributes)

    def bypass(self, tensor: Tensor, equal: Tensor) -> None:
        """Let the readers of `tensor` read an earlier one that has the same values and grid."""
        if tensor in self.graph.outputs:
            self.rewrite(tensor, "Identity", [equal.name])
        else:
            self._aliases[tensor.name] = self._aliases.get(equal.name, equal.name)

    def keeps_grid(self, node: Node) -> bool:
        """Whether the node's results are integers on the grid of its first input."""
        grid = self.body.grids.get(node.inputs[0].name)
        return grid is not None and all(self.body.grids.get(tensor.name) == grid for tensor in node.outputs)

    def finished(self) -> PerTensorGraph:
        """The changed graph, without what its outputs no longer need."""
        if not self._writers and not self._aliases:
            return self.body
        nodes, old = self._needed_nodes(), self.graph.proto
        used = {name for node in nodes for name in (*node.input, *node.output)}
        used |= {tensor.name for tensor in self.graph.inputs + self.graph.outputs}
        added = {name: value for name, value in self._constants.items() if name in used}
        held = {name: value for name, value in added.items() if is_weight(value.dtype, value.size)}
        initializers = [each for each in old.graph.initializer if each.name in used]
        initializers += [beside(n, v) if n in held else numpy_helper.from_array(v, n) for n, v in added.items()]
        graph = helper.make_graph(
            nodes,
            old.graph.name,
            old.graph.input,
            old.graph.output,
            initializers,
            value_info=[each for each in old.graph.value_info if each.name in used],
        )
        proto = onnx.ModelProto(
            ir_version=old.ir_version, opset_import=old.opset_import, metadata_props=old.metadata_props, graph=graph
        )
        return PerTensorGraph(
            Graph(proto, {name: value for name, value in self.graph.weights.items() if name in used} | held),
            {name: grid for name, grid in self.body.grids.items() if name in used},
            {name: weights for name, weights in self._weights.items() if name in used},
            {node.name: self._sources[node.name] for node in nodes},
        )

    def _needed_nodes(self) -> list[onnx.NodeProto]:
        needed, kept = {tensor.name for tensor in self.graph.outputs}, []
        for node in reversed(self.graph.nodes):
            wanted = [tensor for tensor in node.outputs if tensor.name in needed]
            # A Split writes all of its results, so it is replaced only if all that are read have new writers.
            replaced = all(tensor in self._writers for tensor in wanted)
            for proto in [self._writers[tensor] for tensor in wanted] if replaced else [node.proto]:
                copy = onnx.NodeProto()
                copy.CopyFrom(proto)
                copy.input[:] = [self._aliases.get(name, name) for name in proto.input]
                needed.update(copy.input)
                kept.append(copy)
        return kept[::-1]

    def _fresh(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name
