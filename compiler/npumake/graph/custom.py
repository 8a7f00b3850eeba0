"""What the plugins in force say of a graph's operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from npumake.graph.model import Graph, Node, operator_name, subgraphs
from npumake.graph.ort_session import is_extension, library_has
from npumake.plugins.authoring import Role
from npumake.plugins.loading import Definition
from npumake.plugins.scope import active


@dataclass(frozen=True)
class Provider:
    """Runs an operator on the CPU, with a NumPy kernel or from a library."""

    plugin: str
    kernel: Definition | None = None
    library: Path | None = None


def definitions(node: onnx.NodeProto, opset: int) -> dict[Role, Definition]:
    return active().definitions(operator_name(node), standard=_is_standard(node, opset))


def provider_of(node: onnx.NodeProto, opset: int) -> Provider | None:
    if kernel := definitions(node, opset).get("kernel"):
        return Provider(kernel.plugin, kernel=kernel)
    if is_built_in(node, opset):
        return None
    having = (each for each in active().libraries() if library_has(each[1], node.domain, node.op_type))
    return next((Provider(plugin, library=library) for plugin, library in having), None)


def providers(graph: Graph) -> dict[str, Provider]:
    """Find the plugin that runs each of the graph's operators that needs one."""
    kinds = {operator_name(each): each for node in graph.nodes for each in nested(node.proto)}
    return {name: provider for name, each in kinds.items() if (provider := provider_of(each, graph.opset))}


def is_built_in(node: onnx.NodeProto, opset: int) -> bool:
    return _is_standard(node, opset) or is_extension(node)


def unknown_nodes(graph: Graph) -> Iterator[tuple[Node, onnx.NodeProto]]:
    """Find the nodes that nothing can run, each paired with the top-level node that is or holds it."""
    provided = providers(graph)
    for node in graph.nodes:
        for each in nested(node.proto):
            if not (operator_name(each) in provided or is_built_in(each, graph.opset)):
                yield node, each


def nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and all that its subgraphs hold."""
    yield node
    yield from (inner for graph in subgraphs(node) for each in graph.node for inner in nested(each))


def plain_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Return a node's attributes as plugins take them: numbers, text, arrays, and lists of those."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(each) for each in value]
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: plain(helper.get_attribute_value(each)) for each in node.attribute}


def _is_standard(node: onnx.NodeProto, opset: int) -> bool:
    return node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type, opset)
