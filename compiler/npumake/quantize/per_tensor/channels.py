"""Finds which channels can be scaled without changing the model's results, and which of them must be scaled alike.

A channel that is stored as its real values times a factor needs weights before it that put the factor in, and weights
after it that take it out. In between, it may pass whatever commutes with a positive factor.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from npumake.graph.model import Node, Tensor
from npumake.lowering.encodings import data_of, fill_of
from npumake.lowering.network.view import narrowed
from npumake.lowering.ops.arithmetic import per_channel
from npumake.lowering.ops.padding import pad_widths
from npumake.lowering.ops.reductions import reduced_axes
from npumake.lowering.registry import moves_data, operators
from npumake.numerics import Array
from npumake.quantize.per_tensor.body import FloatBody, only_picks
from npumake.quantize.per_tensor.graph import WEIGHTED
from npumake.quantize.per_tensor.moves import moved
from npumake.quantize.ties import components

MOST_FACTOR = 2.0**14
MOST_FACTOR_IN_A_CONSTANT = 4
"""Where a factor goes into a constant with only one scale, such as a normalization's."""
_PINNED = np.zeros((), np.int32)
"""The slot whose factor is 1."""
_LINEAR_POOLS = ("GlobalAveragePool", "GlobalMaxPool", "ReduceL1", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_SPATIAL = ("AveragePool", "MaxPool", "Pad", "Resize", "Upsample")
_PIECEWISE = ("Abs", "LeakyRelu", "Neg", "PRelu", "Relu")


@dataclass(frozen=True)
class Channels:
    """A slot is one channel of a tensor that is rounded. Slots that must have one factor form a class."""

    slots: Mapping[str, Array]
    """By tensor: the slot that each of its values comes from, as an array that broadcasts to it."""
    own: Mapping[str, Array]
    """By tensor that is rounded: its slots, in the order of its profile's channels."""
    classes: Array
    """By slot."""
    bounds: Array
    """The least and the greatest factor of each class."""

    def read_by(self, node: Node) -> Array:
        """A slot for each input channel of a weighted node."""
        x = node.inputs[0]
        return np.broadcast_to((slots := self.slots[x.name][0]).reshape(len(slots), -1)[:, 0], x.shape[1:2])


def channels_of(body: FloatBody, is_free: bool) -> Channels:
    """Unless `is_free`, no channel is scaled."""
    graph, tracer = body.graph, _Tracer(body)
    for tensor in graph.inputs:
        tracer.pin(tracer.allocate(tensor))
    for node in graph.nodes:
        tracer.trace(node)
    fixed = [*(tensor.name for tensor in graph.outputs), *body.given]
    fixed += [t.name for node in graph.nodes if node.name in body.given_steps for t in (node.inputs[0], node.output)]
    tracer.pin(*(tracer.slots[name] for name in (fixed if is_free else tracer.slots) if name in tracer.slots))
    classes = components(tracer.count, tracer.ties)
    bounds = np.array([[1 / MOST_FACTOR], [MOST_FACTOR]]).repeat(classes.max() + 1, axis=1)
    for slots, low, high in [(_PINNED, 1, 1), *tracer.bounds]:
        np.maximum.at(bounds[0], classes[slots.ravel()], low)
        np.minimum.at(bounds[1], classes[slots.ravel()], high)
    return Channels(tracer.slots, tracer.own, classes, bounds)


def scaled_constants(node: Node) -> list[int]:
    """The places among its inputs of the constants, other than weights, that take the factor of the node's result."""
    constants = [index for index, tensor in enumerate(node.inputs) if tensor.is_constant and tensor.size > 1]
    return constants if node.op in ("Add", "Sub", "Mul", "LayerNormalization", "RMSNormalization") else []


class _Tracer:
    def __init__(self, body: FloatBody) -> None:
        self._body, self.count = body, 1
        self.slots, self.own = dict[str, Array](), dict[str, Array]()
        self.ties, self.bounds = list[Array](), list[tuple[Array, Array | float, Array | float]]()

    def allocate(self, tensor: Tensor) -> Array:
        profile = self._body.profiles[tensor.name]
        self.own[tensor.name] = own = np.arange(self.count, self.count + profile.channels, dtype=np.int32)
        self.count += profile.channels
        self.slots[tensor.name] = own.reshape([-1 if axis == profile.axis else 1 for axis in range(len(tensor.shape))])
        return self.slots[tensor.name]

    def pin(self, *slots: Array) -> None:
        for each in slots:
            self._tie(each, _PINNED)

    def trace(self, node: Node) -> None:
        body, operands = self._body, [self.slots[tensor.name] for tensor in node.operands]
        if only_picks(node):
            return self._pick(node)
        if body.is_fused_clamp(node):
            return self._clamp(node, self.slots[node.output.name])
        own = self.slots[node.output.name] = self.allocate(body.result_of(node))
        constants, axis = scaled_constants(node), body.profiles[body.result_of(node).name].axis
        by_channel = all(per_channel(node.inputs[i].array, node.output.shape, axis) is not None for i in constants)
        takes_factors = by_channel and len(constants) + 1 == len(node.inputs)  # A scalar has no room for them.
        if node.op in WEIGHTED:
            self._collapse(own, set(range(own.ndim)) - {1})
            self._collapse(operands[0], set(range(own.ndim)) - {1})
        elif node.op in _PIECEWISE or (node.op in ("Add", "Max", "Min", "Sub") and len(operands) + len(constants) == 2):
            self._tie(own, *operands)
        elif node.op == "Clip":
            self._tie(own, *operands)
            self._clamp(node, own)
        elif node.op in _LINEAR_POOLS or node.op in _SPATIAL:
            self._tie(own, self._pooled(node))
        elif constants and takes_factors and node.op not in ("Add", "Sub"):
            self.pin(*operands)
            self.bounds.append((own, 1 / MOST_FACTOR_IN_A_CONSTANT, MOST_FACTOR_IN_A_CONSTANT))
        elif (carrier := self._carrier(node)) is not None:
            self._tie(own, self.slots[node.inputs[carrier].name])
            self.pin(*(self.slots[t.name] for t in [node.inputs[1 - carrier]] if not t.is_constant))
        else:
            self.pin(own, *operands)
        return None

    def _carrier(self, node: Node) -> int | None:
        """The input of a product whose factor passes to the result: the larger, and not one that is a mere gate."""
        if node.op not in ("Div", "Mul") or node.inputs[0] is node.inputs[1]:
            return None

        def claim(index: int) -> tuple[bool, int, bool]:
            tensor = node.inputs[index]
            producer = self._body.graph.producer.get(tensor)
            is_function = bool(producer and operators()[producer.op].pointwise and len(producer.operands) == 1)
            return not tensor.is_constant, tensor.size, not is_function

        index = max((0, 1), key=claim) if node.op == "Mul" else 0
        return None if node.inputs[index].is_constant else index

    def _pick(self, node: Node) -> None:
        if moves_data(node) and node.op != "Pad":
            data = [_PINNED if tensor.is_constant else self.slots[tensor.name] for tensor in data_of(node)]
            self.slots |= {t.name: narrowed(each) for t, each in zip(node.outputs, moved(node, data), strict=True)}
        else:
            self.slots[node.output.name] = self._pooled(node)
        if node.op == "Pad" and fill_of(node):
            self.pin(self.slots[node.output.name])

    def _pooled(self, node: Node) -> Array:
        """The slots of the result of a node that mixes values along some axes, and keeps the others."""
        x, y = node.inputs[0], node.output
        if node.op in _LINEAR_POOLS:
            mixed = set(reduced_axes(node))
        else:
            mixed = {axis for axis, size in enumerate(x.shape) if size != y.shape[axis]}
            mixed |= set(range(2, len(x.shape))) if "Pool" in node.op else set()
            mixed |= _shifted(node) if node.op == "Pad" else set()
        slots = self._collapse(self.slots[x.name], mixed)
        return slots if len(y.shape) == slots.ndim else slots.squeeze(tuple(mixed))

    def _clamp(self, node: Node, own: Array) -> None:
        """A ceiling, as in Relu6, stays where it is: channels below it may grow until they reach it."""
        if node.op == "Relu":
            return None
        low, high = (float(np.ravel(node.argument(name, end))[0]) for name, end in (("min", -np.inf), ("max", np.inf)))
        if low != 0 or high <= 0:
            return self.pin(own)
        reached = self._body.profiles[node.output.name].extent[1]
        self.bounds.append((own, 1, np.clip(min(high, 1e30) / (reached + 1e-30), 1, MOST_FACTOR)))
        return None

    def _collapse(self, slots: Array, axes: Iterable[int]) -> Array:
        first = slots[tuple(slice(1) if axis in set(axes) else slice(None) for axis in range(slots.ndim))]
        self._tie(slots, first)
        return np.asarray(first)

    def _tie(self, first: Array, *others: Array) -> None:
        self.ties += [np.stack(np.broadcast_arrays(first, other)).reshape(2, -1) for other in others]


def _shifted(pad: Node) -> set[int]:
    return {axis for axis, before, after in pad_widths(pad) if before or after}
