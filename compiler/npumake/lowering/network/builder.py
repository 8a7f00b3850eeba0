"""Builds a network of layers. A result stays in the accumulator until something needs it stored."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npumake.lowering.network.encoding import Encoding
from npumake.lowering.network.layers import (
    Activation,
    Constant,
    Function,
    Kernel,
    Kind,
    Layer,
    Network,
    Operand,
    Origin,
    Value,
    grids_of,
)
from npumake.lowering.network.view import Index, Shape, View, along, last, narrowed
from npumake.numerics import Array

WHOLE: Index = (slice(None),) * 4


@dataclass(frozen=True)
class Part:
    """A kernel, and the share of a result's grid that it computes."""

    kernel: Kernel
    index: Index = WHOLE


@dataclass(frozen=True)
class Pending:
    """A result that is not stored yet, so that an affine step, a sum and an activation can still join it."""

    node: str
    shape: Shape
    axis: int
    """Which axis of `shape` is the channel."""
    grid: Shape
    """The same elements as [batch, height, width, channel]."""
    parts: tuple[Part, ...]
    gain: Array = field(default_factory=lambda: np.ones(1))
    bias: Array = field(default_factory=lambda: np.zeros(1))
    addend: Value | None = None
    addend_gain: Array = field(default_factory=lambda: np.ones(1))
    activation: Activation | None = None

    def affine(self, gain: Array | float, bias: Array | float) -> "Pending":
        return replace(self, gain=self.gain * gain, bias=self.bias * gain + bias, addend_gain=self.addend_gain * gain)


def grid_of(shape: Shape, axis: int) -> Shape:
    """`shape` as four axes, with `axis` last."""
    moved = (1, 1, 1, 1, *(shape[each] for each in last(axis, len(shape))))
    return (math.prod(moved[:-3]), *moved[-3:])


class Builder:
    def __init__(self, encodings: Mapping[str, Encoding], uniform: Container[str] = ()) -> None:
        """`encodings` has the tensors that are to be stored as an already quantized source has them.

        Those in `uniform` get one slot for all their channels.
        """
        self._uniform = uniform
        self._encodings, self.node = encodings, ""
        """The graph node that new layers are counted under."""
        self._layers: list[Layer] = []
        self._origins: list[Origin] = []
        self._constants: list[Constant] = []

    def finish(self, held: Mapping[str, Value | None], inputs: Iterable[str], outputs: Iterable[str]) -> Network:
        """Gives the network. `held` has every tensor of the body, with None for one that is not in memory."""
        tensors = {name: value for name, value in held.items() if value}
        first, last = ({name: tensors[name] for name in names} for names in (inputs, outputs))
        parts = tuple(self._layers), tuple(self._origins), tuple(self._constants)
        return Network(*parts, first, last, tensors, frozenset(held.keys() - tensors.keys()))

    def allocate(
        self,
        shape: Shape,
        axis: int,
        tensor: str | None,
        *,
        function: Function | None = None,
        wide: bool = False,
        encoding: Encoding | None = None,
        overshoot: float = 0.0,
    ) -> Value:
        """A new tensor, stored channel last, with a slot for each channel."""
        if tensor and (own := self._encodings.get(tensor)) and not (encoding or function or wide):
            encoding = own if own.axis is None or (own.axis, len(own.scale)) == (axis, shape[axis]) else None
        first = self._origins[-1].slots.stop if self._origins else 0
        slots = range(first, first + (shape[axis] if shape and tensor not in self._uniform else 1))
        self._origins.append(Origin(slots, tensor, axis, function, wide, encoding, overshoot))
        spread = [len(slots) if each == axis else 1 for each in range(len(shape))]
        return Value(View.allocate(shape, last(axis, len(shape))), np.array(slots, np.int32).reshape(spread))

    def grids(self, value: Value) -> Array:
        """The source's scale, zero point and bits for each of its slots, along a first axis, or else zeros."""
        return np.asarray(grids_of(self._origins)[:, value.slots])

    def constant(self, data: Array, axis: int, *, wide: bool = False, encoding: Encoding | None = None) -> Value:
        value = self.allocate(data.shape, axis, None, wide=wide, encoding=encoding)
        self._constants.append(Constant(value, data))
        return value

    def filled(self, like: Value, number: float) -> Value:
        """A constant of one number, on the scales of `like`. Its shape is that of their slots."""
        value = Value(View.allocate(like.slots.shape), like.slots)
        self._constants.append(Constant(value, np.full(value.shape, number)))
        return value

    def store(
        self,
        pending: Pending,
        tensor: str,
        *,
        function: Function | None = None,
        wide: bool = False,
        overshoot: float = 0.0,
    ) -> Value:
        result = self.allocate(pending.shape, pending.axis, tensor, function=function, wide=wide, overshoot=overshoot)
        self.store_in(pending, self.as_grid(result, pending.axis, pending.grid))
        return result

    def store_in(self, pending: Pending, grid: Value) -> None:
        self._layers += [_layer(pending, part, grid) for part in pending.parts]

    def as_grid(self, value: Value, axis: int, grid: Shape | None = None) -> Value:
        return self.reshape(value.transpose(last(axis, len(value.shape))), grid or grid_of(value.shape, axis))

    def reshape(self, value: Value, shape: Shape, channel_axis: int | None = None) -> Value:
        """The value in another shape. Where that takes a copy, the copy has `channel_axis` last if it can."""
        view = value.view.reshape(shape)
        if view is None:
            view = View.allocate(shape, None if channel_axis is None else last(channel_axis, len(shape)))
            destination = view.reshape(value.shape)
            if destination is None:
                return self.reshape(value, shape)
            self.copy(value, destination)
        return Value(view, _reshaped(value.slots, value.shape, shape))

    def concat(self, values: Sequence[Value], axis: int, channel_axis: int) -> Value:
        edges = np.cumsum([0, *(value.shape[axis] for value in values)]).tolist()
        parts = [(slice(a, b), value) for a, b, value in zip(edges, edges[1:], values, strict=False)]
        return self.assemble(parts, axis, edges[-1], channel_axis)

    def assemble(self, parts: Sequence[tuple[slice, Value]], axis: int, length: int, channel_axis: int) -> Value:
        """A tensor whose slices along `axis` are copies of these values."""
        first, rank = parts[0][1], len(parts[0][1].shape)
        shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
        view = View.allocate(shape, last(channel_axis, rank))
        varied = np.max([value.slots.shape for _, value in parts], axis=0)
        varied[axis] = length
        slots = np.empty(varied, np.int32)
        for place, value in parts:
            slots[along(axis, place, rank)] = value.slots
            self.copy(value, view[along(axis, place, rank)])
        return Value(view, narrowed(slots))

    def take(self, value: Value, indices: Sequence[int], axis: int, channel_axis: int) -> Value:
        """These positions along `axis`: a view where they are evenly spaced, else copies of runs that are."""
        rank = len(value.shape)
        parts = []
        for place, source in progressions(indices):
            picked = value[along(axis, _as_slice(source), rank)]
            repeats = len(range(len(indices))[place])
            parts.append((place, picked.broadcast_to((*value.shape[:axis], repeats, *value.shape[axis + 1 :]))))
        return parts[0][1] if len(parts) == 1 else self.assemble(parts, axis, len(indices), channel_axis)

    def copy(self, source: Value, destination: View) -> None:
        slots = np.unique(source.slots)[None]
        kernel = Kernel(Kind.COPY, Operand(source.view, slots))
        self._layers.append(Layer(self.node, kernel, Operand(destination, slots), np.ones(1), np.zeros(1)))


def progressions(numbers: Sequence[int], longest_period: int = 16) -> list[tuple[slice, range]]:
    """Splits `numbers` into few evenly spaced runs, as (positions, values). A repeated value is a run of one."""
    best: list[tuple[slice, range]] = []
    for period in range(1, min(longest_period, len(numbers)) + 1):
        runs = [run for phase in range(period) for run in _runs(numbers, phase, period)]
        if not best or len(runs) < len(best):
            best = runs
        if len(best) <= period + 1:
            break
    return best


def _runs(numbers: Sequence[int], start: int, period: int) -> list[tuple[slice, range]]:
    runs = []
    while start < len(numbers):
        end = start + period
        step = numbers[end] - numbers[start] if end < len(numbers) else 0
        while end < len(numbers) and numbers[end] - numbers[end - period] == step:
            end += period
        runs.append((slice(start, end, period), range(numbers[start], numbers[end - period] + (step or 1), step or 1)))
        start = end
    return runs


def _as_slice(positions: range) -> slice:
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def _layer(pending: Pending, part: Part, y: Value) -> Layer:
    def share(coefficients: Array) -> Array:
        return np.broadcast_to(coefficients, pending.grid[3:])[part.index[3]].astype(np.float64)

    activation = pending.activation or Activation()
    if activation.slope is not None:
        activation = replace(activation, slope=share(activation.slope))
    addend = None if pending.addend is None else Operand.of(pending.addend[part.index])
    return Layer(
        pending.node,
        part.kernel,
        Operand.of(y[part.index]),
        share(pending.gain),
        share(pending.bias),
        addend,
        share(pending.addend_gain) if addend else None,
        activation,
    )


def _reshaped(slots: Array, old: Shape, new: Shape) -> Array:
    """The slots of a reshaped value. It follows strides where it can, so as not to spell out every element's slot."""
    spread = View.allocate(slots.shape).broadcast_to(old).reshape(new)
    if spread is not None:
        return spread.compact().of(np.ascontiguousarray(slots).reshape(-1))
    return narrowed(np.broadcast_to(slots, old).reshape(new))
