"""What each layer with weights does in a transformer, found from the graph's shape and from no name."""

from collections.abc import Callable, Iterable

from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node
from npumake.lowering.registry import macs_of

_SUMS = ("Add", "Sum")


def layer_roles(graph: Graph) -> dict[str, set[Node]]:
    """The nodes that have each role. One has three where query, key and value come from one product."""
    roles: dict[str, set[Node]] = {role: set() for role in ("query", "key", "value", "attention_output")}

    def feeding(product: Node, side: int) -> set[Node]:
        start = graph.producer.get(product.inputs[side])
        return set(filter(_is_weighted, _nearest_products([start] if start else [], graph.parents)))

    for softmax in (node for node in graph.nodes if node.op == "Softmax"):
        scores, mixes = (
            [node for node in _nearest_products(way(softmax), way) if len(node.operands) == 2]
            for way in (graph.parents, graph.children)
        )
        for score, mix in ((score, mix) for score in scores for mix in mixes):
            roles["query"] |= feeding(score, 0)
            roles["key"] |= feeding(score, 1)
            roles["value"] |= feeding(mix, 0) | feeding(mix, 1)
            roles["attention_output"] |= set(
                filter(_is_weighted, _nearest_products(graph.children(mix), graph.children))
            )
    later = set(filter(_is_weighted, graph.descendants(roles["attention_output"]))).difference(*roles.values())
    bypassed = graph.ancestors(node for node in graph.nodes if node.op in _SUMS and len(set(node.operands)) == 2)
    return roles | {"ffn": later & bypassed, "head": later - bypassed}


def has_attention(mblt: Mblt) -> bool:
    """Whether the NPU multiplies activations with each other, in a model that has a softmax."""
    products = (node for node in mblt.body.nodes if node.op in ("Gemm", "MatMul"))
    multiplies = any(not any(each.is_constant for each in node.inputs[:2]) for node in products)
    return multiplies and any(node.op == "Softmax" for node in mblt.graph.nodes)


def _is_weighted(node: Node) -> bool:
    return macs_of(node) > 0 and any(tensor.is_constant for tensor in node.inputs[:2])


def _nearest_products(start: Iterable[Node], way: Callable[[Node], list[Node]]) -> set[Node]:
    seen, waiting = set[Node](), list(start)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [] if macs_of(node) or node.op == "Softmax" else way(node)
    return {node for node in seen if macs_of(node)}
