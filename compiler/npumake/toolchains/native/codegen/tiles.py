"""Cuts a primitive's operands down to what one box of its output needs."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from npumake.lowering.network.layers import Kind
from npumake.lowering.network.view import Buffer, Shape, View, dense_strides
from npumake.numerics import Window
from npumake.toolchains.native.isa.table import OPCODES, Instruction, Region
from npumake.toolchains.native.program import Primitive

Box = tuple[range, ...]
Axes = tuple[int | None, ...]
"""For each axis of an operand, the output axis that it is cut with. None keeps it whole."""

ALIGNMENT = 32
_ANY_BUFFER = Buffer(0)
_LIKE_Y: Axes = (0, 1, 2, 3)
_WHOLE: Axes = (None, None, None, None)
_PER_CHANNEL: Axes = (None, None, None, 3)
_AXES: dict[str, Axes] = {
    "x_zero": _PER_CHANNEL,
    "w_zero": _PER_CHANNEL,
    "rescale": (None, 3, None, None),
    "table": _WHOLE,
    "align": _WHOLE,
    "epsilon": _WHOLE,
}
_CONVOLUTION: dict[str, Axes] = {"x": (0, 1, 2, None), "x_zero": _WHOLE, "w": (3, None, None, None)}
_OWN_AXES: dict[Kind, dict[str, Axes]] = {
    Kind.CONV: _CONVOLUTION,
    Kind.CONV4: _CONVOLUTION,
    Kind.CONV4G: _CONVOLUTION | {"w_scale": _CONVOLUTION["w"]},
    Kind.DEPTHWISE: {"w": _PER_CHANNEL},
    Kind.MATMUL: {
        "x": (0, 1, 2, None),
        "x_zero": _WHOLE,
        "w": (0, 1, 3, None),
        "w_zero": (None, None, 3, None),
    },
}


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def tile_bytes(view: View) -> int:
    return aligned(view.compact().size * view.buffer.bits // 8)


def extent(view: View) -> tuple[int, int]:
    """A view's first offset in its buffer, and the one after its last."""
    return Region(view.offset, 8, view.shape, view.strides).extent


def dense(view: View, address: int) -> Region:
    """The operand as a tile with no gaps. What is broadcast is held once."""
    return Region(address, view.buffer.bits, view.shape, _gapless_strides(view.shape, view.strides))


@lru_cache(4096)
def _gapless_strides(shape: Shape, strides: Shape) -> Shape:
    steps = dense_strides(View(_ANY_BUFFER, 0, shape, strides).compact().shape)
    return tuple(int(step) if stride else 0 for step, stride in zip(steps, strides, strict=True))


def computation(tile: Primitive, regions: Mapping[str, Region], core: int = 0) -> Instruction:
    opcode = OPCODES["MOVE" if tile.kind == Kind.COPY else tile.kind]
    return Instruction(
        opcode, {role: regions[role] for role in opcode.regions if role in regions}, tile.window, None, core
    )


def axes_of(kind: Kind, role: str) -> Axes:
    return _OWN_AXES.get(kind, {}).get(role) or _AXES.get(role, _LIKE_Y)


def cut(primitive: Primitive, box: Box) -> Primitive:
    layouts = tuple((role, view.shape, view.strides) for role, view in primitive.operands.items())
    parts, window = _cut_layouts(primitive.kind, primitive.window, layouts, box)
    views = {
        role: View(view.buffer, view.offset + part.offset, part.shape, part.strides)
        for (role, view), part in zip(primitive.operands.items(), parts, strict=True)
    }
    return Primitive(primitive.kind, primitive.node, views, window)


@lru_cache(8192)
def _cut_layouts(
    kind: Kind, window: Window, layouts: tuple[tuple[str, Shape, Shape], ...], box: Box
) -> tuple[list[View], Window]:
    """Cuts operands that start at offset 0. Like layers, and each trial of bit widths, ask for the same cuts."""
    views = []
    for role, shape, strides in layouts:
        index = [
            slice(None) if axis is None else slice(box[axis].start, box[axis].stop) for axis in axes_of(kind, role)
        ]
        if role == "x":
            starts = [box[axis + 1].start * window.stride[axis] - window.pad[axis] for axis in (0, 1)]
            ends = [starts[axis] + window.span(axis, len(box[axis + 1])) for axis in (0, 1)]
            index[1:3] = (slice(max(start, 0), max(end, 0)) for start, end in zip(starts, ends, strict=True))
            window = Window(window.kernel, window.stride, window.dilation, (max(-starts[0], 0), max(-starts[1], 0)))
        views.append(View(_ANY_BUFFER, 0, shape, tuple(map(int, strides)))[tuple(index)])
    return views, window


def largest_tile(primitive: Primitive, size: Shape) -> Primitive:
    """A bound on every tile of this size: the first one, were none of its input padding."""
    return cut(replace(primitive, window=replace(primitive.window, pad=(0, 0))), tuple(map(range, size)))


def boxes(shape: Shape, size: Shape, channels_outermost: bool) -> Iterator[Box]:
    *pixels, channels = (
        [range(i, min(i + step, n)) for i in range(0, n, step)] for n, step in zip(shape, size, strict=True)
    )
    if channels_outermost:
        return ((*box[1:], box[0]) for box in itertools.product(channels, *pixels))
    return itertools.product(*pixels, channels)


def tile_counts(shape: Shape, size: Shape) -> Shape:
    return tuple(math.ceil(whole / part) for whole, part in zip(shape, size, strict=True))
