"""Cuts a primitive's operands down to what one box of its output needs."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from npumake.isa.table import OPCODES, Instruction, Region
from npumake.numerics import Window
from npumake.qir.layers import Kind
from npumake.qir.program import Primitive
from npumake.qir.view import Shape, View, dense_strides

Box = tuple[range, ...]
Axes = tuple[int | None, ...]
"""For each axis of an operand, the output axis that it is cut with. None keeps it whole."""

ALIGNMENT = 32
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
    Kind.DEPTHWISE: {"w": _PER_CHANNEL},
    Kind.MATMUL: {
        "x": (0, 1, 2, None),
        "x_zero": _WHOLE,
        "w": (0, 1, 3, None),
        "w_zero": (None, None, 3, None),
    },
}


@dataclass(frozen=True)
class Tile:
    kind: Kind
    views: dict[str, View]
    window: Window

    def sram_bytes(self, role: str) -> int:
        view = self.views[role]
        return -(-view.compact().size * view.buffer.bits // 8 // ALIGNMENT) * ALIGNMENT

    def in_sram(self, role: str, address: int) -> Region:
        """The operand as a dense tile at `address`. What is broadcast is held once."""
        view = self.views[role]
        dense = dense_strides(view.compact().shape)
        strides = tuple(step if stride else 0 for step, stride in zip(dense, view.strides, strict=True))
        return Region(address, view.buffer.bits, view.shape, strides)

    def instruction(self, addresses: dict[str, int]) -> Instruction:
        opcode = OPCODES[self.kind]
        regions = {role: self.in_sram(role, addresses[role]) for role in opcode.regions if role in self.views}
        return Instruction(opcode, regions, self.window)


def axes_of(kind: Kind, role: str) -> Axes:
    return _OWN_AXES.get(kind, {}).get(role) or _AXES.get(role, _LIKE_Y)


def cut(primitive: Primitive, box: Box) -> Tile:
    window, views = primitive.window, {}
    for role, view in primitive.operands.items():
        index = [
            slice(None) if axis is None else slice(box[axis].start, box[axis].stop)
            for axis in axes_of(primitive.kind, role)
        ]
        if role == "x":
            starts = [box[axis + 1].start * window.stride[axis] - window.pad[axis] for axis in (0, 1)]
            ends = [starts[axis] + window.span(axis, len(box[axis + 1])) for axis in (0, 1)]
            index[1:3] = (slice(max(start, 0), max(end, 0)) for start, end in zip(starts, ends, strict=True))
            window = replace(window, pad=(max(-starts[0], 0), max(-starts[1], 0)))
        views[role] = view[tuple(index)]
    return Tile(primitive.kind, views, window)


def largest_tile(primitive: Primitive, size: Shape) -> Tile:
    """A bound on every tile of this size: the first one, were none of its input padding."""
    return cut(replace(primitive, window=replace(primitive.window, pad=(0, 0))), tuple(map(range, size)))


def boxes(shape: Shape, size: Shape, channels_outermost: bool) -> Iterator[Box]:
    *pixels, channels = (
        [range(i, min(i + step, n)) for i in range(0, n, step)] for n, step in zip(shape, size, strict=True)
    )
    if channels_outermost:
        return ((*box[1:], box[0]) for box in itertools.product(channels, *pixels))
    return itertools.product(*pixels, channels)


def four_dimensional(primitive: Primitive) -> Iterator[Primitive]:
    """A copy may have any rank, and a transfer has four axes: merge what can be merged, and loop over the rest."""
    if primitive.kind != Kind.COPY:
        yield primitive
        return
    x, y = primitive.operands["x"], primitive.operands["y"]
    axes: list[tuple[int, int, int]] = []
    for size, read, write in sorted(zip(y.shape, x.strides, y.strides, strict=True), key=lambda axis: -abs(axis[2])):
        if axes and axes[-1][1:] == (size * read, size * write):
            axes[-1] = (axes[-1][0] * size, read, write)
        elif size != 1:
            axes.append((size, read, write))
    looped = sorted(axes[:-1])[: max(len(axes) - 4, 0)]
    shape, reads, writes = zip(*([(1, 1, 1)] * 4 + [axis for axis in axes if axis not in looped])[-4:], strict=True)
    for position in itertools.product(*(range(axis[0]) for axis in looped)):
        x_offset, y_offset = (sum(i * axis[side] for i, axis in zip(position, looped, strict=True)) for side in (1, 2))
        views = {
            "x": View(x.buffer, x.offset + x_offset, shape, reads),
            "y": View(y.buffer, y.offset + y_offset, shape, writes),
        }
        yield replace(primitive, operands=views)


def tile_counts(shape: Shape, size: Shape) -> Shape:
    return tuple(math.ceil(whole / part) for whole, part in zip(shape, size, strict=True))
