"""Where an ONNX tensor's values lie in a stored one. Reshapes and transposes cost nothing until a reader needs them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npumake.graph.model import Shape
from npumake.numerics import Array
from npumake.toolchains.tflite.copies import transposed
from npumake.toolchains.tflite.tensors import MAX_AXES, Stored, resized

Order = tuple[int, ...]
"""A tensor's axes, from the outermost in memory to the innermost."""


class Stride(NamedTuple):
    size: int
    step: int


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


@dataclass(frozen=True, eq=False)
class Laid:
    """A tensor of `shape`. Nested loops over `strides` visit its values in `stored`, in the tensor's own order."""

    stored: Stored
    shape: Shape
    strides: tuple[Stride, ...]
    _arranged: dict[Order, Stored] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: Stored, shape: Shape | None = None, order: Sequence[int] | None = None) -> "Laid":
        """For a stored tensor that holds the axes of `shape` in this order."""
        shape = stored.shape if shape is None else shape
        order = range(len(shape)) if order is None else order
        steps = {axis: math.prod(shape[inner] for inner in order[place + 1 :]) for place, axis in enumerate(order)}
        if not 0 < len(stored.shape) <= MAX_AXES:
            stored = stored.reshaped((math.prod(stored.shape[:-3]), *stored.shape[-3:]))
        return cls(stored, shape, _merged(Stride(size, steps[axis]) for axis, size in enumerate(shape)))

    def mapped(self, pointwise: Callable[[Stored], Stored]) -> "Laid":
        stored = pointwise(self.stored)
        return self if stored is self.stored else Laid(stored, self.shape, self.strides)

    def reshaped(self, shape: Sequence[int]) -> "Laid":
        return self if tuple(shape) == self.shape else Laid(self.stored, tuple(shape), self.strides)

    def transposed(self, order: Sequence[int]) -> "Laid":
        if (axes := self._by_axis()) is None:
            return Laid.of(self.arranged()).transposed(order)
        shape = tuple(self.shape[axis] for axis in order)
        return Laid(self.stored, shape, _merged(stride for axis in order for stride in axes[axis]))

    def along(self, axis: int, change: Callable[[Stored, int], Stored]) -> "Laid":
        """The result of something that works along one axis, wherever that lies in memory, and may change its size."""
        order = self.order
        result = change(self.arranged(order), place := order.index(axis))
        return Laid.of(result, resized(self.shape, axis, result.shape[place]), order)

    @property
    def order(self) -> Order:
        """The order of axes that is nearest to how the values lie."""
        if (axes := self._by_axis()) is None:
            return tuple(range(len(self.shape)))
        long = sorted((a for a, strides in enumerate(axes) if strides), key=lambda a: -min(s.step for s in axes[a]))
        short = [axis for axis, strides in enumerate(axes) if not strides]
        if len(self.stored.shape) != len(self.shape) or self.stored.shape.count(1) != len(short):
            return (*short, *long)
        return tuple((short if size == 1 else long).pop(0) for size in self.stored.shape)

    def lies_in(self, order: Order) -> bool:
        """Whether `arranged` would move no value."""
        return self._by_axis() is not None and len(self.transposed(order).strides) <= 1

    def positions(self) -> Array:
        """Where each value is in memory."""
        found = np.zeros((), np.int64)
        for size, step in self.strides:
            found = found[..., None] + np.arange(size) * step
        return found.reshape(self.shape)

    def arranged(self, order: Order | None = None) -> Stored:
        """The tensor as stored with its axes in this order, which by default is its own."""
        own = tuple(range(len(self.shape)))
        order = own if order is None else order
        if order not in self._arranged:
            self._arranged[order] = self._moved() if order == own else self.transposed(order).arranged()
        return self._arranged[order]

    def _moved(self) -> Stored:
        x, strides = self.stored, self.strides
        if x.integers is not None:
            return Stored(self.shape, x.grid, integers=np.asarray(x.integers.reshape(-1)[self.positions()]))
        lying = sorted(strides, key=lambda stride: -stride.step)
        if 1 < len(strides) <= MAX_AXES:
            x = transposed(x.reshaped([size for size, _ in lying]), [lying.index(stride) for stride in strides])
        elif len(strides) > MAX_AXES:
            for place, stride in enumerate(strides):
                found = lying.index(stride)
                groups = lying[:place], lying[place:found], [stride], lying[found + 1 :]
                x = Laid.of(x, tuple(math.prod(size for size, _ in each) for each in groups)).arranged((0, 2, 1, 3))
                lying.insert(place, lying.pop(found))
        return x.reshaped(self.shape)

    def _by_axis(self) -> list[list[Stride]] | None:
        """The strides that make up each axis, unless the axes cut across them."""
        remaining, axes = list(self.strides), []
        for length in self.shape:
            strides = []
            while length > 1:
                size, step = remaining.pop(0)
                if size > length and size % length == 0:
                    remaining.insert(0, Stride(size // length, step))
                    size, step = length, step * (size // length)
                if length % size:
                    return None
                strides.append(Stride(size, step))
                length //= size
            axes.append(strides)
        return axes


def _merged(strides: Iterable[Stride]) -> tuple[Stride, ...]:
    merged: list[Stride] = []
    for size, step in strides:
        if size > 1:
            continues = merged and merged[-1].step == size * step
            merged.append(Stride(size * merged.pop().size if continues else size, step))
    return tuple(merged)
