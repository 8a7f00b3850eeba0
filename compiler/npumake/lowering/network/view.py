"""Strided views of DRAM buffers. Transposing, slicing and broadcasting move no data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npumake.numerics import Array

Shape = tuple[int, ...]
Index = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    bits: int = 0
    """Zero until quantization has chosen."""
    data: Array | None = None
    """A constant's integers."""

    @property
    def nbytes(self) -> int:
        return self.size * self.bits // 8


@dataclass(frozen=True)
class View:
    """A strided view of a buffer. The offset and strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def allocate(cls, shape: Sequence[int], order: Sequence[int] | None = None) -> "View":
        """A new buffer, laid out with its axes in `order`, outermost first."""
        order = range(len(shape)) if order is None else order
        stored = tuple(shape[axis] for axis in order)
        return cls(Buffer(math.prod(shape)), 0, stored, dense_strides(stored)).transpose(np.argsort(order).tolist())

    @classmethod
    def constant(cls, data: Array) -> "View":
        buffer = Buffer(data.size, 8 * data.itemsize, np.ascontiguousarray(data).reshape(-1))
        return cls(buffer, 0, data.shape, dense_strides(data.shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def transpose(self, order: Sequence[int]) -> "View":
        return replace(self, shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def __getitem__(self, index: Index) -> "View":
        offset, shape, strides = self.offset, [], []
        for size, stride, part in zip(self.shape, self.strides, index, strict=True):
            pick = range(size)[part]
            offset += pick.start * stride if pick else 0
            shape.append(count := len(pick))
            strides.append(pick.step * stride if count > 1 else stride)
        return View(self.buffer, offset, tuple(shape), tuple(strides))

    def broadcast_to(self, shape: Shape) -> "View":
        added = len(shape) - len(self.shape)
        kept = [
            stride if old == new else 0
            for old, new, stride in zip(self.shape, shape[added:], self.strides, strict=True)
        ]
        return View(self.buffer, self.offset, shape, (*[0] * added, *kept))

    def compact(self) -> "View":
        """The view with each element once, without the repeats that broadcasting makes."""
        if all(self.strides):
            return self
        shape = tuple(size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return View(self.buffer, self.offset, shape, self.strides)

    def reshape(self, shape: Shape) -> "View | None":
        """The view in another shape, or None where no strides can express that, so that a copy is needed."""
        runs: list[tuple[int, int]] = []  # Neighbouring axes that are one evenly strided run, as (size, stride).
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        strides: list[int] = []
        left, step = 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return View(self.buffer, self.offset, shape, tuple(reversed(strides)))

    def of(self, memory: Array) -> Array:
        """This view's elements, given the buffer's."""
        item = memory.itemsize
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * item, [s * item for s in self.strides])


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def along(axis: int, part: slice, rank: int) -> Index:
    """The index that takes `part` of one axis, and all of the others."""
    return tuple(part if each == axis else slice(None) for each in range(rank))


def last(axis: int, rank: int) -> list[int]:
    """The order of axes that moves `axis` to the end."""
    return [*(each for each in range(rank) if each != axis), axis][:rank]


def narrowed(array: Array) -> Array:
    """Cuts an array down to size 1 along each axis on which nothing changes."""
    for axis in range(array.ndim):
        first = array[along(axis, slice(1), array.ndim)]
        if (array == first).all():
            array = first
    return array.copy()
