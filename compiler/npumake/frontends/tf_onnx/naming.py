"""An order and names that depend on the graph alone. tf2onnx numbers what it makes as it meets it in Python sets."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

import onnx
import onnx_ir as ir

_NOISE = re.compile(r"__\d+|_prequant\b|\b(?:Stateful)?PartitionedCall(?:_\d+)?/(?=.)")


def settle_names(model: ir.Model, kept: Collection[str]) -> None:
    """Give nodes and tensors stable names. The interface keeps its own, and so do the tensors in `kept`."""
    interface = {str(value.name) for value in (*model.graph.inputs, *model.graph.outputs)}
    _settle(model.graph, _Names(()), _Names(interface.union(kept)))


class _Names:
    def __init__(self, reserved: Collection[str]) -> None:
        self.reserved, self._taken, self._tries = reserved, set(reserved), Counter[str]()

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._tries[wanted] += 1
            name = f"{wanted}#{self._tries[wanted]}"
        self._taken.add(name)
        return name


def _settle(graph: ir.Graph, nodes: _Names, tensors: _Names) -> None:
    ordered = _as_needed(graph)
    graph.remove(list(graph))
    graph.extend(ordered)
    weights = set(graph.initializers.values())
    graph.initializers.clear()
    for node in ordered:
        node.name = nodes.new(_node_name(node))
        for index, value in enumerate(node.outputs):
            if value.name and value.name not in tensors.reserved:
                value.name = tensors.new(f"{node.name}:{index}")
        for name in sorted(node.attributes):
            node.attributes[name] = node.attributes.pop(name)
        for role, inner in _subgraphs(node):
            inner.name = f"{node.name}.{role}"
            for index, value in enumerate(inner.inputs):
                value.name = tensors.new(f"{inner.name}.input_{index}")
            for value in (*inner.inputs, *inner.outputs):
                if value.shape is not None:
                    value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
            _settle(inner, nodes, tensors)
        for role, value in _reads(node):
            if value in weights:
                weights.remove(value)
                value.name = tensors.new(f"{node.name}.{role}")
                graph.register_initializer(value)
    for value in graph.outputs:
        if value in weights:
            graph.register_initializer(value)


def _node_name(node: ir.Node) -> str:
    """Choose a node's name. One that tf2onnx made up is named after the node before it."""
    name = _NOISE.sub("", str(node.name))
    before = node.inputs[0] if node.inputs else None
    if node.op_type == "Transpose" or name == node.op_type != node.name:
        maker = before.producer() if before else None
        return f"{maker.name}/{node.op_type}" if maker else node.op_type
    return name


def _as_needed(graph: ir.Graph) -> list[ir.Node]:
    """Order the nodes depth first from the outputs, each after those that it reads."""
    done: dict[ir.Node, None] = {}
    stack = [(value.producer(), False) for value in reversed(graph.outputs)]
    while stack:
        node, ready = stack.pop()
        if node is None or node.graph is not graph or node in done:
            continue
        if ready:
            done[node] = None
        else:
            stack += [(node, True), *((value.producer(), False) for _, value in reversed([*_reads(node)]))]
    return list(done)


def _subgraphs(node: ir.Node) -> list[tuple[str, ir.Graph]]:
    return [(name, a.as_graph()) for name, a in sorted(node.attributes.items()) if a.type == ir.AttributeType.GRAPH]


def _reads(node: ir.Node) -> Iterator[tuple[str, ir.Value]]:
    """List a node's inputs, each with its name in ONNX's schema, and then what its subgraphs read."""
    formal = onnx.defs.get_schema(node.op_type, node.domain).inputs
    for index, value in enumerate(node.inputs):
        if value is not None:
            yield formal[min(index, len(formal) - 1)].name, value
    for _, inner in _subgraphs(node):
        for each in _as_needed(inner):
            yield from _reads(each)
