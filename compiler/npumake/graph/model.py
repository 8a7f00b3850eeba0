"""A float graph as read-only records: an ONNX skeleton, with its large weights held beside it as arrays."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npumake.numerics import Array

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: np.dtype[Any] | None
    dims: tuple[int | None, ...] | None
    """None where the size, or the whole rank, is not known until the model runs."""
    value: Array | None = None

    @property
    def is_static(self) -> bool:
        return self.dtype is not None and self.dims is not None and None not in self.dims

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.kind == "f"

    @property
    def shape(self) -> Shape:
        """The sizes of a static tensor. Open sizes read as -1."""
        return tuple(-1 if size is None else size for size in self.dims or ())

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.is_static else 0

    @property
    def array(self) -> Array:
        """The value of a constant."""
        if self.value is None:
            raise ValueError(f"{self.name} is not a constant")
        return self.value


@dataclass(frozen=True, eq=False)
class Node:
    proto: onnx.NodeProto
    name: str
    op: str
    """The operator's type, after its domain and a dot unless that is ONNX's own."""
    opset: int
    inputs: tuple[Tensor, ...]
    """Without omitted optional inputs, so look those up with `input`."""
    outputs: tuple[Tensor, ...]
    captures: tuple[Tensor, ...]
    """What the node's subgraphs read from outside."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """The tensors that the node reads, other than constants."""
        return tuple(tensor for tensor in self.inputs + self.captures if not tensor.is_constant)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}
        return {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}

    def input(self, formal_name: str) -> Tensor | None:
        """The input that ONNX's schema calls `formal_name`, if it is given."""
        actual_name = dict(zip(_formal_inputs(self.op, self.opset), self.proto.input, strict=False)).get(formal_name)
        return next((tensor for tensor in self.inputs if tensor.name == actual_name), None)

    def argument(self, name: str, default: Any = None) -> Any:
        """An attribute or, as later opsets pass many of them, the constant input of that name."""
        tensor = self.input(name)
        return self.attributes.get(name, default) if tensor is None else tensor.array.tolist()


@cache
def _formal_inputs(op: str, opset: int) -> tuple[str, ...]:
    return tuple(i.name for i in onnx.defs.get_schema(op, opset).inputs) if onnx.defs.has(op, opset) else ()


class Graph:
    """An ONNX model, indexed by tensor and node. `weights` holds the initializers that `proto` marks as external."""

    def __init__(self, proto: onnx.ModelProto, weights: Mapping[str, Array]) -> None:
        self.proto, self.weights = proto, weights
        self.opset = next((i.version for i in proto.opset_import if i.domain in ("", "ai.onnx")), 1)
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        graph = proto.graph
        self.tensors = {v.name: _tensor(v) for v in (*graph.value_info, *graph.output, *graph.input)}
        for each in graph.initializer:
            value = weights[each.name] if each.name in weights else numpy_helper.to_array(each)
            self.tensors[each.name] = Tensor(each.name, value.dtype, value.shape, value)
        self.inputs = self._named(v.name for v in graph.input)
        self.outputs = self._named(v.name for v in graph.output)
        self.nodes = tuple(self._node(node) for node in graph.node)
        self.producer = {tensor: node for node in self.nodes for tensor in node.outputs}
        self.consumers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.operands):
                self.consumers[tensor].append(node)

    def _named(self, names: Iterable[str]) -> tuple[Tensor, ...]:
        return tuple(self.tensors.setdefault(name, Tensor(name, None, None)) for name in names if name)

    def _node(self, node: onnx.NodeProto) -> Node:
        op, captures = operator_name(node), self._named(dict.fromkeys(_captures(node)))
        return Node(node, node.name, op, self.opset, self._named(node.input), self._named(node.output), captures)

    def parents(self, node: Node) -> list[Node]:
        return [self.producer[tensor] for tensor in node.operands if tensor in self.producer]

    def children(self, node: Node) -> list[Node]:
        return [child for tensor in node.outputs for child in self.consumers[tensor]]

    def ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        """`nodes` and all that they depend on."""
        found = set(nodes)
        for node in reversed(self.nodes):
            if node in found:
                found.update(self.parents(node))
        return found

    def descendants(self, nodes: Iterable[Node]) -> set[Node]:
        """`nodes` and all that depends on them."""
        found = set(nodes)
        for node in self.nodes:
            if node in found:
                found.update(self.children(node))
        return found

    def boundary(self, nodes: Sequence[Node]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """What `nodes` read from the rest of the graph at run time, and what they write for it."""
        inside = set(nodes)
        inputs = {t: None for node in nodes for t in node.operands if self.producer.get(t) not in inside}
        made = [tensor for node in nodes for tensor in node.outputs]
        outputs = [t for t in self.outputs if self.producer.get(t) in inside]
        outputs += [t for t in made if t not in outputs and not inside.issuperset(self.consumers[t])]
        return tuple(inputs), tuple(outputs)

    def extract(self, nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> "Graph":
        """The model made of `nodes`, which are in this graph's order."""
        used = {tensor.name for node in nodes for tensor in node.inputs + node.captures}
        inner = [t for node in nodes for t in node.outputs if t.dtype is not None and t not in outputs]
        known = {v.name: v for v in (*self.proto.graph.value_info, *self.proto.graph.output, *self.proto.graph.input)}
        ports = [
            [known.get(t.name) or onnx.ValueInfoProto(name=t.name) for t in tensors]
            for tensors in (inputs, outputs, inner)
        ]
        graph = helper.make_graph(
            [node.proto for node in nodes],
            "segment",
            ports[0],
            ports[1],
            [each for each in self.proto.graph.initializer if each.name in used],
            value_info=ports[2],
        )
        proto = onnx.ModelProto(ir_version=self.proto.ir_version, opset_import=self.proto.opset_import, graph=graph)
        return Graph(proto, {name: value for name, value in self.weights.items() if name in used})

    def part(self, nodes: Sequence[Node]) -> "Graph":
        """The model made of `nodes`, with all that they exchange with the rest. The graph's inputs come first."""
        read, written = self.boundary(nodes)
        return self.extract(nodes, [*dict.fromkeys([*(each for each in self.inputs if each in read), *read])], written)

    def exposing(self, outputs: Sequence[Tensor]) -> "Graph":
        """The same model with these tensors as its outputs, less the nodes that they do not need."""
        needed = self.ancestors(self.producer[tensor] for tensor in outputs if tensor in self.producer)
        return self.extract([node for node in self.nodes if node in needed], self.inputs, outputs)


def operator_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _captures(node: onnx.NodeProto) -> Iterator[str]:
    for graph in subgraphs(node):
        local = {v.name for v in graph.input} | {t.name for t in graph.initializer}
        local |= {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in (*inner.input, *_captures(inner))]
        yield from (name for name in read + [v.name for v in graph.output] if name not in local)


def _tensor(info: onnx.ValueInfoProto) -> Tensor:
    kind = info.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type) if kind.elem_type else None
    dims = tuple(d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in kind.shape.dim)
    return Tensor(info.name, dtype, dims if kind.HasField("shape") else None)
