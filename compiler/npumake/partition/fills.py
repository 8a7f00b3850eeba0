"""Finds masks outside softmax, as in a masked maximum: a huge negative fill would drown the numbers beside it."""

from npumake.graph.mblt import Reason, ReasonKind
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.registry import fusions, is_layer

HUGE_FILL = -1e4


def filled_nodes(graph: Graph) -> dict[Node, Reason]:
    """Find the nodes that join a mask with a huge negative fill to a layer's result."""
    prepared = {fusion.mask_preparation for fusion in fusions(graph)}
    learned = graph.descendants(node for node in graph.nodes if is_layer(node))
    fills: dict[Tensor, float] = {}
    found = {}
    for node in graph.nodes:
        numbers = [float(t.array.item()) for t in node.inputs if t.is_constant and t.is_float and t.size == 1]
        own = numbers if node.op in ("Mul", "Where") and node not in learned else []
        fill = min([*own, *(fills[t] for t in node.operands if t in fills)], default=0)
        if fill > HUGE_FILL or node in prepared:
            continue
        if node not in learned:
            fills |= dict.fromkeys(node.outputs, fill)
        elif node.op in ("Add", "Sub"):
            remedy = "nothing, near the model's end. Only a softmax takes a mask on the NPU"
            found[node] = Reason(
                "mask", f"it adds a fill of {fill:g}", "values of one magnitude", remedy, kind=ReasonKind.CHOICE
            )
    return found
