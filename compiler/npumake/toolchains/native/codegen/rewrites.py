"""Changes to a program that leave its results alone and move fewer bytes."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from npumake.config.target import NativeTarget
from npumake.lowering.network.layers import Kind
from npumake.lowering.network.view import Buffer, View
from npumake.numerics import Window
from npumake.toolchains.native.program import Boundary, Primitive, Program


class _Axis(NamedTuple):
    size: int
    read: int
    write: int


def rewritten(program: Program, target: NativeTarget) -> Program:
    program = _without_copies(program, target)
    primitives = tuple(part for primitive in program.primitives for part in _four_dimensional(_subsampled(primitive)))
    return replace(program, primitives=primitives)


def _subsampled(primitive: Primitive) -> Primitive:
    """Turns the stride of a one-pixel window into a view of its input, so that only the pixels read are moved."""
    window, x = primitive.window, primitive.operands["x"]
    if window.kernel != (1, 1) or window.stride == (1, 1) or any(window.pad):
        return primitive
    picked = x[(slice(None), *(slice(None, None, step) for step in window.stride), slice(None))]
    return replace(primitive, operands=primitive.operands | {"x": picked}, window=Window())


def _without_copies(program: Program, target: NativeTarget) -> Program:
    """A tensor that is copied whole into another, as by a concatenation, is computed right there instead.

    The last copies go first, so that a concatenation of concatenations ends in the outermost.
    """
    operands = [dict(primitive.operands) for primitive in program.primitives]
    outputs = [{"x": port.view} for port in program.outputs]
    users: dict[Buffer, list[tuple[dict[str, View], str]]] = defaultdict(list)
    for views in operands + outputs:
        for role, view in views.items():
            users[view.buffer].append((views, role))
    settled, dropped = {port.view.buffer for port in program.inputs}, set()
    for number, primitive in reversed([*enumerate(program.primitives)]):
        x, y = operands[number]["x"], operands[number]["y"]
        if primitive.kind != Kind.COPY or x.buffer in settled or x.buffer.data is not None or x.buffer is y.buffer:
            continue
        axes = sorted(_merged(x, y), key=lambda axis: axis.read)
        if not _is_whole(x, axes) or axes[0].write != 1 or axes[0].size * x.buffer.bits < 8 * target.dma_burst_bytes:
            continue
        moved = [_moved(views[role], y, axes) for views, role in users[x.buffer]]
        if all(moved):
            for (views, role), new in zip(users[x.buffer], filter(None, moved), strict=True):
                views[role] = new
            users[y.buffer] += users.pop(x.buffer)
            dropped.add(number)
    kept = [(each, operands[number]) for number, each in enumerate(program.primitives) if number not in dropped]
    ports: list[Boundary] = [replace(port, view=each["x"]) for port, each in zip(program.outputs, outputs, strict=True)]
    return Program(tuple(replace(each, operands=views) for each, views in kept), program.inputs, tuple(ports))


def _merged(x: View, y: View) -> list[_Axis]:
    """A copy's axes, outermost first, with those joined that are one run on both sides."""
    axes: list[_Axis] = []
    for size, read, write in sorted(zip(y.shape, x.strides, y.strides, strict=True), key=lambda axis: -abs(axis[2])):
        if axes and axes[-1][1:] == (size * read, size * write):
            axes[-1] = _Axis(axes[-1].size * size, read, write)
        elif size != 1:
            axes.append(_Axis(size, read, write))
    return axes


def _is_whole(x: View, axes: Sequence[_Axis]) -> bool:
    """Whether the copy reads every element of its source once. `axes` are innermost first."""
    reaches = [1, *(axis.size * axis.read for axis in axes)]
    return bool(axes) and reaches == [*(axis.read for axis in axes), x.buffer.size]


def _moved(view: View, y: View, axes: Sequence[_Axis]) -> View | None:
    """A view of a copy's source, as one of its destination `y`. None if it would have to step across the gaps there."""

    def position(offset: int) -> list[int]:
        return [abs(offset) // axis.read % axis.size * (1 if offset >= 0 else -1) for axis in axes]

    def written(place: Sequence[int]) -> int:
        return sum(index * axis.write for index, axis in zip(place, axes, strict=True))

    start, steps = position(view.offset), [position(stride) for stride in view.strides]
    for number, axis in enumerate(axes):
        reaches = [step[number] * max(size - 1, 0) for step, size in zip(steps, view.shape, strict=True)]
        if not -sum(min(r, 0) for r in reaches) <= start[number] < axis.size - sum(max(r, 0) for r in reaches):
            return None
    strides = (
        written(step) if size > 1 else old for step, size, old in zip(steps, view.shape, view.strides, strict=True)
    )
    return View(y.buffer, y.offset + written(start), view.shape, tuple(strides))


def _four_dimensional(primitive: Primitive) -> Iterator[Primitive]:
    """A copy may have any rank, and a transfer has four axes: merge what can be merged, and loop over the rest."""
    if primitive.kind != Kind.COPY:
        yield primitive
        return
    x, y = primitive.operands["x"], primitive.operands["y"]
    axes = _merged(x, y)
    looped = sorted(axes[:-1])[: max(len(axes) - 4, 0)]
    shape, reads, writes = zip(*([(1, 1, 1)] * 4 + [axis for axis in axes if axis not in looped])[-4:], strict=True)
    for position in itertools.product(*(range(axis[0]) for axis in looped)):
        x_offset, y_offset = (sum(i * axis[side] for i, axis in zip(position, looped, strict=True)) for side in (1, 2))
        views = {
            "x": View(x.buffer, x.offset + x_offset, shape, reads),
            "y": View(y.buffer, y.offset + y_offset, shape, writes),
        }
        yield replace(primitive, operands=views)
