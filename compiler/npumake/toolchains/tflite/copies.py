"""Slices, joins, pads and transposes of stored tensors, in the forms that every Ethos-U runs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npumake.graph.model import Shape
from npumake.toolchains.tflite.tensors import MAX_AXES, Stored, constant, resized, sizes

MOST_COPIES = 16
"""How many copies of a tensor, or of its slices, are worth joining."""
MAX_TRANSPOSED = 2**16
"""The longest axis of a transposed matrix or volume. With four axes, it bounds the product of any two."""


def around(x: Stored, axis: int) -> Stored:
    """`x` as a map whose width is this axis."""
    return x.reshaped((1, math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def sliced(x: Stored, axis: int, positions: range) -> Stored:
    """Rising, evenly spaced positions along one axis."""
    shape, rank = resized(x.shape, axis, len(positions)), len(x.shape)
    if shape == x.shape:
        return x
    if x.integers is not None:
        return replace(x, shape=shape, integers=np.take(x.integers, positions, axis))
    is_strided = positions.step > 1 and len(positions) > 1
    if rank > MAX_AXES or (is_strided and (rank != MAX_AXES or axis not in (1, 2))):
        return sliced(around(x, axis), 2, positions).reshaped(shape)
    first = sizes(resized((0,) * rank, axis, positions[0]))
    if not is_strided:
        return x.then("SLICE", first, sizes(shape), shape=shape)
    stop, steps = resized(x.shape, axis, positions[-1] + 1), resized((1,) * rank, axis, positions.step)
    return x.then("STRIDED_SLICE", first, sizes(stop), sizes(steps), shape=shape)


def joined(parts: Sequence[Stored], axis: int) -> Stored:
    """The parts, which have one grid, one after another along an axis."""
    first, *others = parts
    shape = resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    if not others:
        return first
    if len(shape) > MAX_AXES:
        return joined([around(part, axis) for part in parts], 2).reshaped(shape)
    return first.then("CONCATENATION", *others, shape=shape, axis=axis)


def expanded(x: Stored, shape: Shape) -> Stored:
    """`x` repeated along its axes of size 1."""
    if x.integers is not None:
        return replace(x, shape=shape, integers=np.broadcast_to(x.integers, shape))
    for axis, size in enumerate(shape):
        while x.shape[axis] < size:
            x = joined([x] * min(math.ceil(size / x.shape[axis]), MOST_COPIES), axis)
        x = sliced(x, axis, range(size))
    return x


def padded(x: Stored, widths: Sequence[tuple[int, int]], fill: float = 0.0) -> Stored:
    """`x` with `fill` before and after it along each axis. A negative width crops."""
    for axis, (before, after) in enumerate(widths):
        x = sliced(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if len(widths) > MAX_AXES:
        for axis, width in enumerate(widths):
            longer = padded(around(x, axis), [(0, 0), (0, 0), width, (0, 0)], fill)
            x = longer.reshaped(resized(x.shape, axis, longer.shape[2]))
        return x
    shape = tuple(size + sum(width) for size, width in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return x
    filler = np.array([fill])
    if x.grid.rounded(filler) == 0:
        return x.then("PAD", sizes(widths), shape=shape)
    return x.then("PADV2", sizes(widths), constant(filler, x.grid), shape=shape)


def transposed(x: Stored, order: Sequence[int]) -> Stored:
    """A transpose of at most four axes. One that is too large for the chip is done in halves."""
    shape = tuple(x.shape[axis] for axis in order)
    pairs = map(math.prod, itertools.combinations(shape, 2))
    if max(pairs if len(shape) == MAX_AXES else shape) <= MAX_TRANSPOSED:
        return x.then("TRANSPOSE", sizes(order), shape=shape)
    axis = x.shape.index(length := max(shape))
    halves = (sliced(x, axis, half) for half in (range(length // 2), range(length // 2, length)))
    return joined([transposed(half, order) for half in halves], list(order).index(axis))
