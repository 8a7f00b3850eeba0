"""Layer, RMS and L2 normalization, as single operators and in the decomposed forms that exporters write."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.constraints import FINITE_CONSTANTS, MULTI_FUNCTION_UNIT, at_most, constant, requires
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Pending
from npumake.lowering.network.layers import Kind, Value
from npumake.lowering.ops.reductions import reduced_axes
from npumake.lowering.registry import Fusion, Operator, RowNormalization, register, register_fusions
from npumake.lowering.rows import fits_rows, over_rows
from npumake.numerics import NORMALIZED_BITS, Array

_UNIT = 2.0**-NORMALIZED_BITS
_NEGLIGIBLE_LENGTH = 1e-6
"""A guard up to this size only keeps a vector of zeros from a division by 0, so it may move under the root."""


def _axes(node: Node) -> range:
    rank = len(node.output.shape)
    return range(node.attributes.get("axis", -1) % rank, rank)


def _row(node: Node) -> tuple[int, ...]:
    return node.output.shape[_axes(node)[0] :]


def _lower(lowering: Lowering, node: Node) -> Value | Pending:
    def along_row(tensor: Tensor) -> Array:
        return np.broadcast_to(tensor.array.reshape(tensor.shape[-len(_row(node)) :]), _row(node)).astype(np.float64)

    kind = Kind.LAYERNORM if node.op == "LayerNormalization" else Kind.RMSNORM
    gain, bias = along_row(node.inputs[1]) * _UNIT, along_row(node.inputs[2]) if len(node.inputs) > 2 else 0.0
    x, epsilon = lowering.value(node.inputs[0]), node.attributes.get("epsilon", 1e-5)
    return over_rows(lowering, node, kind, x, _axes(node), gain=gain, bias=bias, epsilon=epsilon)


def _across_rows(node: Node) -> str | None:
    wide = [t for t in node.inputs[1:] if math.prod(t.shape[: -len(_row(node))]) > 1]
    return f'"{wide[0].name}" is {list(wide[0].shape)}' if wide else None


class _Matcher:
    """x / sqrt(mean(x²) + epsilon), where x may itself be y - mean(y). `nodes` gathers what it walks through."""

    def __init__(self, graph: Graph, last: Node) -> None:
        self._graph, self.nodes = graph, {last}

    def made_by(self, tensor: Tensor, *ops: str) -> Node:
        node = self._graph.producer.get(tensor)
        if node is None or node.op not in ops:
            raise LookupError
        self.nodes.add(node)
        return node

    def under_root(self, tensor: Tensor, exponent: float) -> Tensor:
        """What `tensor` is this power of, for an exponent of ±1/2."""
        node = self.made_by(tensor, "Sqrt", "Pow", "Reciprocal", "Div")
        if (node.op == "Sqrt" and exponent > 0) or (node.op == "Pow" and _scalar(node.inputs[1]) == exponent):
            return node.inputs[0]
        if exponent < 0 and (node.op == "Reciprocal" or (node.op == "Div" and _scalar(node.inputs[0]) == 1)):
            return self.under_root(node.inputs[-1], -exponent)
        raise LookupError

    def mean(self, tensor: Tensor) -> Node:
        node = self.made_by(tensor, "ReduceMean")
        if len(node.operands) > 1 or not node.inputs[0].size or not node.attributes.get("keepdims", 1):
            raise LookupError
        return node

    def squared(self, tensor: Tensor) -> Tensor:
        node = self.made_by(tensor, "Pow", "Mul")
        if not (_scalar(node.inputs[1]) == 2 if node.op == "Pow" else node.inputs[0] is node.inputs[1]):
            raise LookupError
        return node.inputs[0]

    def unguarded(self, tensor: Tensor, ops: tuple[str, ...], most: float) -> tuple[Tensor, float]:
        """What `tensor` is before one of `ops` adds a constant of at most `most` to it, or clamps it there."""
        node = self._graph.producer.get(tensor)
        if node is None or node.op not in ops:
            return tensor, 0.0
        source, *constants = sorted(node.inputs, key=lambda each: each.is_constant)
        guard = _scalar(constants[0]) if len(constants) == 1 else None
        is_upper_bound = node.op == "Clip" and node.argument("max", None) is not None
        if guard is None or is_upper_bound or not 0 <= guard <= most:
            raise LookupError
        self.nodes.add(node)
        return source, guard

    def summed_squares(self, tensor: Tensor) -> tuple[Tensor, list[int]]:
        """The tensor whose squares are summed, and the axes."""
        node = self.made_by(tensor, "ReduceSumSquare", "ReduceSum")
        if len(node.operands) > 1 or not node.inputs[0].size or not node.attributes.get("keepdims", 1):
            raise LookupError
        return node.inputs[0] if node.op == "ReduceSumSquare" else self.squared(node.inputs[0]), reduced_axes(node)

    def centred(self, tensor: Tensor, axes: list[int]) -> Tensor:
        source, mean = self.made_by(tensor, "Sub").inputs
        if (node := self.mean(mean)).inputs[0] is not source or reduced_axes(node) != axes:
            raise LookupError
        return source

    def is_closed(self, last: Node) -> bool:
        inner = [node.output for node in self.nodes if node is not last]
        return all(t not in self._graph.outputs and self.nodes.issuperset(self._graph.consumers[t]) for t in inner)


def _scalar(tensor: Tensor) -> float | None:
    return float(tensor.array.item()) if tensor.is_constant and tensor.size == 1 else None


def _match(graph: Graph, last: Node, x: Tensor, root: Tensor, kind: Kind) -> Fusion:
    match = _Matcher(graph, last)
    sum_ = match.made_by(match.under_root(root, 0.5 if last.op == "Div" else -0.5), "Add")
    variance, epsilon = sorted(sum_.inputs, key=lambda tensor: tensor.is_constant)
    mean = match.mean(variance)
    axes, squared, floor = reduced_axes(mean), match.squared(mean.inputs[0]), _scalar(epsilon)
    if kind == Kind.LAYERNORM:
        x, squared = match.centred(x, axes), match.centred(squared, axes)
    if x is not squared or floor is None or floor < 0:
        raise LookupError
    return _fusion(match, last, kind, x, axes, 1.0, floor)


def _match_unit_length(graph: Graph, last: Node, x: Tensor, length: Tensor) -> Fusion:
    """x / |x| is an RMS normalization, scaled. As tables, its square and its root would lose the short vectors."""
    match = _Matcher(graph, last)
    if length in graph.producer and graph.producer[length].op == "Expand":
        length = match.made_by(length, "Expand").inputs[0]
    length, outer = match.unguarded(length, ("Add", "Clip", "Max"), _NEGLIGIBLE_LENGTH)
    total, added = match.unguarded(match.under_root(length, 0.5 if last.op == "Div" else -0.5), ("Add",), math.inf)
    total, clamped = match.unguarded(total, ("Clip", "Max"), _NEGLIGIBLE_LENGTH**2 * 1.01)
    squared, axes = match.summed_squares(total)
    if x is not squared or x.shape != last.output.shape or (outer and last.op != "Div"):
        raise LookupError
    count = math.prod(x.shape[axis] for axis in axes)
    return _fusion(match, last, Kind.RMSNORM, x, axes, count**-0.5, (added + clamped + outer**2) / count)


def _fusion(match: _Matcher, last: Node, kind: Kind, x: Tensor, axes: list[int], gain: float, floor: float) -> Fusion:
    whole_rows = len(axes) == 1 or (bool(axes) and axes == list(range(axes[0], len(x.shape))))
    if not (whole_rows and match.is_closed(last)):
        raise LookupError
    count = math.prod(x.shape[axis] for axis in axes)
    return Fusion(
        (*sorted(match.nodes - {last}, key=lambda node: node.name), last),
        lambda lowering: over_rows(lowering, last, kind, lowering.value(x), axes, gain=gain * _UNIT, epsilon=floor),
        (MULTI_FUNCTION_UNIT, fits_rows(lambda _: count)),
        peak=gain * math.sqrt(count),
        normalization=RowNormalization(axes, kind == Kind.LAYERNORM, floor, gain),
    )


_FORMS: tuple[Callable[[Graph, Node, Tensor, Tensor], Fusion], ...] = (
    partial(_match, kind=Kind.LAYERNORM),
    partial(_match, kind=Kind.RMSNORM),
    _match_unit_length,
)


def _decomposed(graph: Graph) -> Iterator[Fusion]:
    for node in graph.nodes:
        if node.op in ("Div", "Mul") and len(node.operands) == 2 and node.output.size:
            orders = [node.inputs, node.inputs[::-1]][: 1 + (node.op == "Mul")]
            for (x, root), matching in itertools.product(orders, _FORMS):
                with suppress(LookupError):
                    yield matching(graph, node, x, root)
                    break


register(
    Operator(
        _lower,
        (
            MULTI_FUNCTION_UNIT,
            constant("Scale", "scale", "B"),
            FINITE_CONSTANTS,
            at_most("outputs", lambda node: len(node.outputs), lambda _: 1, "export the model in inference mode"),
            requires("scale and bias", "the same for every row", _across_rows, "apply them with Mul and Add"),
            fits_rows(lambda node: math.prod(_row(node))),
        ),
        channel_axis=lambda *_: -1,
        reads_axis=-1,
    ),
    "LayerNormalization",
    "RMSNormalization",
)
register_fusions(_decomposed)
