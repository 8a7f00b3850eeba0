"""Softmax, and the attention mask that is added just before it."""

import math
from collections.abc import Iterator
from functools import partial

from npumake.graph.interface import LOWEST, MASKED_BELOW
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.constraints import MULTI_FUNCTION_UNIT
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Pending
from npumake.lowering.network.layers import Kind, Value
from npumake.lowering.registry import Fusion, Operator, register, register_fusions
from npumake.lowering.rows import fits_rows, over_rows
from npumake.numerics import PROBABILITY_BITS


def row_axes(node: Node) -> list[int]:
    """The axes of one row. Before opset 13, that is everything from the axis on."""
    rank = len(node.output.shape)
    if node.opset >= 13:
        return [node.attributes.get("axis", -1) % rank]
    return list(range(node.attributes.get("axis", 1) % rank, rank))


def _lower(lowering: Lowering, node: Node, scores: Tensor | None = None, mask: Tensor | None = None) -> Value | Pending:
    x = lowering.value(scores or node.inputs[0])
    added = None if mask is None else lowering.value(mask).broadcast_to(x.shape)
    return over_rows(lowering, node, Kind.SOFTMAX, x, row_axes(node), gain=2.0**-PROBABILITY_BITS, mask=added)


def _is_mask(graph: Graph, tensor: Tensor) -> bool:
    """Whether `tensor` is an attention mask, in the form that the import gives them all."""
    if tensor.is_constant:
        return bool(tensor.array.min() <= MASKED_BELOW and tensor.array.max() > MASKED_BELOW / 2)
    node = graph.producer.get(tensor)
    return bool(node and node.op == "Max" and node.inputs[-1].is_constant and (node.inputs[-1].array == LOWEST).all())


def masked_softmaxes(graph: Graph) -> Iterator[Fusion]:
    for node in (each for each in graph.nodes if each.op == "Softmax"):
        add = graph.producer.get(node.inputs[0])
        if add is None or add.op != "Add" or graph.consumers[add.output] != [node] or add.output in graph.outputs:
            continue
        scores, mask = add.inputs
        if _is_mask(graph, mask) and not scores.is_constant and scores.shape == add.output.shape:
            lower = partial(_lower, node=node, scores=scores, mask=mask)
            yield Fusion((add, node), lower, mask_preparation=graph.producer.get(mask))


_SOFTMAX = Operator(
    _lower,
    (MULTI_FUNCTION_UNIT, fits_rows(lambda node: math.prod(node.output.shape[axis] for axis in row_axes(node)))),
    channel_axis=lambda node, _: row_axes(node)[-1] if node.output.shape else None,
)
register(_SOFTMAX, "Softmax")
register_fusions(masked_softmaxes)
