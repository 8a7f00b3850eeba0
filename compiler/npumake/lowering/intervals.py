"""The range of each operator's result that follows from its operands' ranges, whatever the input."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.encodings import data_of, fill_of, picks_values
from npumake.lowering.registry import macs_of, operators
from npumake.numerics import Array

_AVERAGING = ("AveragePool", "GlobalAveragePool", "ReduceMean", "Resize", "Upsample")
_BINARY = ("Add", "Div", "Max", "Mean", "Min", "Mul", "Pow", "Sub", "Sum")


class Interval(NamedTuple):
    low: float
    high: float
    loose: bool = False
    """Whether it rests on all the terms of a long sum being extreme at once. Sixteen bits can afford that once."""

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


def hull(values: Array | Sequence[float], loose: bool = False) -> Interval:
    return Interval(float(np.min(values)), float(np.max(values)), loose)


def interval_of(graph: Graph, node: Node, known: Mapping[Tensor, Interval]) -> Interval | None:
    """The range of a node's result, given its operands', or None where no useful range follows."""
    if node.op == "Softmax":
        return Interval(0, 1)
    if node.op in ("LayerNormalization", "RMSNormalization") and node.operands == node.inputs[:1]:
        row = math.prod(node.output.shape[node.attributes.get("axis", -1) :])
        gain, *bias = (float(np.abs(tensor.array).max()) for tensor in node.inputs[1:])
        return hull(np.array([-1, 1]) * (math.sqrt(row) * gain + sum(bias)))
    if picks_values(node) or node.op in _AVERAGING:
        return _among(node, known)
    if not all(tensor in known for tensor in node.operands):
        return None
    if attends(graph, node) and (values := _range_of(node.inputs[1], known)):
        return values
    if macs_of(node):
        return _weighted_sum(node, known)
    if node.op == "ReduceSum" and node.inputs[0] in known:
        x, terms = known[node.inputs[0]], node.inputs[0].size // node.output.size
        return None if x.loose else Interval(x.low * terms, x.high * terms, True)
    if node.op == "BatchNormalization" and node.operands == node.inputs[:1]:
        gamma, beta, mean, variance = (tensor.array.reshape(-1, 1) for tensor in node.inputs[1:])
        gain = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return through(lambda x: (x - mean) * gain + beta, [known[node.inputs[0]]])
    return _pointwise(node, known) if has_formula(node) else None


def attends(graph: Graph, node: Node) -> bool:
    """Whether it weighs its second operand's rows by probabilities, which makes it a mean and not a sum."""
    softmax = graph.producer.get(node.inputs[0]) if node.op == "MatMul" else None
    if softmax is None or softmax.op != "Softmax":
        return False
    return softmax.attributes.get("axis", -1) in (-1, len(softmax.output.shape) - 1)


def has_formula(node: Node) -> bool:
    """Whether the operator's `pointwise` formula applies to this node."""
    operator = operators().get(node.op)
    known_form = node.operands == node.inputs[:1] or (node.op in _BINARY and len(node.inputs) == 2)
    return bool(operator and operator.pointwise and known_form and node.output.size and node.output.is_float)


def through(function: Callable[..., Array], arguments: Sequence[Interval]) -> Interval | None:
    """Loose arguments are tried at half their size too: what saturates is tight again, and what is steep has no use."""

    def reached(share: float) -> Interval | None:
        count = 2049 if len(arguments) == 1 else 33
        ends = [np.array(each[:2]) * (share if each.loose else 1) for each in arguments]
        with np.errstate(all="ignore"):
            values = function(*np.ix_(*(np.append(np.linspace(a, b, count), np.clip(0, a, b)) for a, b in ends)))
        values = values[~np.isnan(values)]  # As for a root, whose argument is taken to lie in its domain.
        return hull(values) if values.size and np.abs(values).max() < 1e30 else None

    whole = reached(1)
    if whole is None or not any(each.loose for each in arguments):
        return whole
    half = reached(0.5)
    growth = whole.peak / max(half.peak, 1e-300) if half else math.inf
    return None if growth > 3 else whole._replace(loose=growth > 1.1)


def _range_of(tensor: Tensor, known: Mapping[Tensor, Interval]) -> Interval | None:
    return hull(tensor.array) if tensor.is_constant else known.get(tensor)


def _among(node: Node, known: Mapping[Tensor, Interval]) -> Interval | None:
    sources = [_range_of(tensor, known) for tensor in data_of(node) if tensor.size]
    ends = [end for each in sources if each for end in each[:2]]
    if None in sources or not sources:
        return None
    if node.op == "Relu":
        ends = [max(end, 0) for end in ends]
    elif node.op in ("Pad", "AveragePool"):
        ends.append(fill_of(node) if node.op == "Pad" else 0)
    elif node.attributes.get("mode") == "cubic":  # Over two axes, its negative taps sum to less than a half.
        ends += [min(ends) - np.ptp(ends) / 2, max(ends) + np.ptp(ends) / 2]
    return hull(ends, any(each and each.loose for each in sources)) if np.isfinite(ends).all() else None


def _pointwise(node: Node, known: Mapping[Tensor, Interval]) -> Interval | None:
    formula, operands = operators()[node.op].pointwise, list(dict.fromkeys(node.operands))
    assert formula is not None

    def function(*arguments: Array) -> Array:
        """A constant's values lie along a last axis."""
        given = {tensor: each[..., None] for tensor, each in zip(operands, arguments, strict=True)}
        return formula(node, *(_extremes(t.array) if t.is_constant else given[t] for t in node.inputs))

    return through(function, [known[tensor] for tensor in operands])


def _extremes(constant: Array) -> Array:
    """Its least and greatest values, and those nearest to 0."""
    values = np.unique(constant).astype(np.float64)
    return np.asarray(values.take([0, len(values), *(np.searchsorted(values, 0) + np.arange(-1, 2))], mode="clip"))


def _weighted_sum(node: Node, known: Mapping[Tensor, Interval]) -> Interval | None:
    left, right, *bias = (_range_of(tensor, known) for tensor in node.inputs)
    if left is None or right is None or left.loose or right.loose:
        return None
    if len(factors := [side for side in (0, 1) if not node.inputs[side].is_constant]) == 1:
        x, rows = (left, right)[factors[0]], _rows(node, 1 - factors[0])
        up, down = np.maximum(rows, 0).sum(1, np.float64), np.minimum(rows, 0).sum(1, np.float64)
        low, high = min(x.low, 0), max(x.high, 0)
        sums = np.array([up * low + down * high, up * high + down * low])
    else:
        sums = np.outer(left[:2], right[:2]) * (macs_of(node) / node.output.size)
    products = hull(np.append(sums, 0) * node.attributes.get("alpha", 1.0))
    added = hull(np.array(bias[0][:2] if bias and bias[0] else 0) * node.attributes.get("beta", 1.0))
    return Interval(products.low + added.low, products.high + added.high, True)


def _rows(node: Node, side: int) -> Array:
    """Each holds at least the weights of one sum."""
    weights = node.inputs[side].array
    if node.op.startswith("Conv"):
        weights = weights if node.op == "Conv" else weights.swapaxes(0, 1)
        return weights.reshape(len(weights), -1)
    by_rows = weights.ndim < 2 or bool(side) == bool(node.attributes.get("transB" if side else "transA"))
    weights = weights if by_rows else weights.swapaxes(-1, -2)
    return weights.reshape(-1, weights.shape[-1])
