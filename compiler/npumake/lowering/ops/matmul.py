"""Gemm and MatMul. A constant matrix makes them a 1×1 convolution."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.constraints import FINITE_CONSTANTS, fits_sram, requires, sums_at_most
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Part, Pending
from npumake.lowering.network.layers import Kernel, Kind, Operand, Value
from npumake.lowering.network.view import Shape
from npumake.lowering.ops.arithmetic import add
from npumake.lowering.registry import Axes, Fusion, Operator, register, register_fusions
from npumake.numerics import Array

_HEADS_INSIDE = [0, 2, 1, 3]


def _is_matrix(tensor: Tensor) -> bool:
    return tensor.is_constant and len(tensor.shape) >= 2 and math.prod(tensor.shape[:-2]) == 1


def _depth(node: Node) -> int:
    return node.inputs[0].shape[-2 if node.attributes.get("transA") else -1]


def _channel_axis(node: Node, _: Axes | None = None) -> int:
    return -2 if _is_matrix(node.inputs[0]) else -1


def _swapped(value: Value) -> Value:
    rank = len(value.shape)
    return value.transpose([*range(rank - 2), rank - 1, rank - 2])


def _lower(lowering: Lowering, node: Node) -> Pending:
    left, right = node.inputs[:2]
    flipped = {0: bool(node.attributes.get("transA")), 1: bool(node.attributes.get("transB"))}

    def matrix(side: int) -> Array:
        array = node.inputs[side].array
        return array.reshape(array.shape[-2:]).T if flipped[side] else array.reshape(array.shape[-2:])

    def value(side: int) -> Value:
        stored = lowering.value(node.inputs[side])
        return _swapped(stored) if flipped[side] else stored

    if _is_matrix(right):
        product = _by_constant(lowering, node, value(0), matrix(1).T)
    elif _is_matrix(left):
        product = _by_constant(lowering, node, value(1), matrix(0))
    else:
        product = _by_activation(lowering, node, value(0), value(1))
    product = product.affine(node.attributes.get("alpha", 1.0), 0.0)
    bias = node.input("C")
    return add(lowering, product, bias, node.attributes.get("beta", 1.0)) if bias else product


def _by_constant(lowering: Lowering, node: Node, x: Value, weights: Array) -> Pending:
    axis = _channel_axis(node)
    source = Operand.of(lowering.as_grid(x, axis % len(x.shape)))
    filters = lowering.filters(node, weights[:, None, None, :])
    kernel = Kernel(Kind.CONV, source, weights=filters.picked, filters=filters)
    return lowering.result(node.output.shape, axis % len(node.output.shape), [Part(kernel)])


def _by_activation(lowering: Lowering, node: Node, left: Value, right: Value) -> Pending:
    """Lowers a product of two activations. A sum needs one scale for all terms, so x has one, and w one a column."""
    shape, axis = node.output.shape, len(node.output.shape) - 1
    x, w = (lowering.as_grid(v.broadcast_to(shape[:-2] + v.shape[-2:]), axis) for v in (left, _swapped(right)))
    # Heads that have their own slots are computed apart, and so keep their own scales.
    batches = [
        [slice(i, i + 1) for i in range(x.shape[a])] if max(x.slots.shape[a], w.slots.shape[a]) > 1 else [slice(None)]
        for a in (0, 1)
    ]
    parts = []
    for batch in itertools.product(*batches):
        index = (*batch, slice(None), slice(None))
        first = Operand(x[index].view, np.unique(x[index].slots)[:, None])
        second = replace(Operand.of(_swapped(w[index])), view=w[index].view, axis=2)
        parts.append(Part(Kernel(Kind.MATMUL, first, second), index))
    return lowering.result(shape, axis, parts)


def _merged_heads(graph: Graph) -> Iterator[Fusion]:
    """Attention's result is written where its heads are joined. That saves a copy, and gives each head its scales."""

    def only_reader(node: Node, op: str) -> Node | None:
        readers = graph.consumers[node.output]
        return readers[0] if [each.op for each in readers] == [op] and node.output not in graph.outputs else None

    for product in graph.nodes:
        if product.op == "MatMul" and len(product.operands) == 2 and len(product.output.shape) == 4:
            transpose = only_reader(product, "Transpose")
            reshape = transpose and only_reader(transpose, "Reshape")
            if transpose and reshape and transpose.attributes.get("perm") == _HEADS_INSIDE:
                batch, heads, tokens, depth = product.output.shape
                if reshape.output.shape[-1:] == (heads * depth,):
                    lower = partial(
                        _lower_merged, product=product, merged=reshape.output, split=(batch, tokens, heads, depth)
                    )
                    yield Fusion((product, transpose, reshape), lower, optional=True)


def _lower_merged(lowering: Lowering, product: Node, merged: Tensor, split: Shape) -> Value:
    lowering.node = product.name
    pending = _lower(lowering, product)
    result = lowering.allocate(merged.shape, len(merged.shape) - 1, merged.name)
    lowering.store_in(pending, lowering.reshape(result, split).transpose(_HEADS_INSIDE))
    return result


def _vector_operand(node: Node) -> str | None:
    left, right = node.inputs[:2]
    fine = len(right.shape) >= 2 and (len(left.shape) >= 2 or _is_matrix(right))
    return None if fine else f"{list(left.shape)} by {list(right.shape)}"


register(
    Operator(
        _lower,
        (
            FINITE_CONSTANTS,
            requires(
                "operands",
                "matrices, or a vector by a constant matrix",
                _vector_operand,
                "unsqueeze the vector",
            ),
            sums_at_most(_depth),
            fits_sram(lambda node: 6 * _depth(node)),
        ),
        channel_axis=_channel_axis,
        reads_axis=-1,
        macs=lambda node: node.output.size * _depth(node),
    ),
    "Gemm",
    "MatMul",
)
register_fusions(_merged_heads)
