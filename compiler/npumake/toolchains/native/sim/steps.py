"""Turns an instruction and its operands into steps for the compiled loops, and divides a step among threads."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from npumake.numerics import RESCALE, TABLE_POINTS, Array, Window
from npumake.toolchains.native.sim.kernels import layout
from npumake.toolchains.native.sim.kernels.layout import (
    LANES,
    MOST_PIXELS,
    PANEL_COLUMNS,
    TILE_ROWS,
    Geometry,
    PackedOperand,
    RoomSizes,
    ThreadShare,
)

Operands = Mapping[str, Array]

_KINDS = {
    "CONV": layout.PRODUCT,
    "MATMUL": layout.MATMUL,
    "DEPTHWISE": layout.DEPTHWISE,
    "MAXPOOL": layout.MAXPOOL,
    "SUMPOOL": layout.SUMPOOL,
    "MEANPOOL": layout.MEANPOOL,
    "RESCALE": layout.RESCALING,
    "MULTIPLY": layout.MULTIPLY,
    "MAXIMUM": layout.MAXIMUM,
    "MINIMUM": layout.MINIMUM,
    "SOFTMAX": layout.SOFTMAX,
    "LAYERNORM": layout.LAYERNORM,
    "RMSNORM": layout.RMSNORM,
}
_WINDOWED = ("CONV", "DEPTHWISE", "MAXPOOL", "SUMPOOL", "MEANPOOL")
_PACKED = ("CONV4", "CONV4G")
_FLAT = ("x_zero", "w_zero", "table")
_BLOCK_TERMS, _BLOCK_SUMS = 1 << 19, 1 << 11
"""Keep a block's patches in the second-level cache, and other blocks' sums in the first."""
_OUTPUT_COST, _TAP_COST, _COPY_COST = 128, 32, 4
"""What an output, a tap of a window and a copied byte take, in multiplications."""
_OVERLAP_EFFORT: Any = 1000
_RECORDS = ("rescale", "align", "epsilon")
_ABSENT = PackedOperand()


class KernelStep(NamedTuple):
    """One pass of the compiled loops over y. It holds only its operands' addresses."""

    kind: int
    operands: layout.Operands
    whole: ThreadShare
    work: int
    """In multiplications, or what takes as long."""
    span: int = 0
    window: Geometry = Geometry(*[0] * 8)
    room: RoomSizes = RoomSizes()

    def shares(self, parts: int) -> list[ThreadShare]:
        """Divide the step into at most so many parts, which can run at once.

        A product of few pixels is divided by channels, so that no two threads lay out the same weights.
        """
        _, pixels, _, channels, block = self.whole
        if parts < 2:
            return [self.whole]
        is_wide = self.kind <= layout.MATMUL and channels >= max(pixels, parts * PANEL_COLUMNS)
        if is_wide or (self.kind == layout.COPYING and pixels < parts):
            size = _rounded_up(-(-channels // parts), PANEL_COLUMNS)
            return [ThreadShare(0, pixels, at, min(at + size, channels), block) for at in range(0, channels, size)]
        size = -(-pixels // parts)
        return [ThreadShare(at, min(at + size, pixels), 0, channels, block) for at in range(0, pixels, size)]


class StepPlanner:
    """Plans instructions that run one after another. It owns their scratch memory, so it must outlive their steps."""

    def __init__(self) -> None:
        self._scratch: dict[str, list[Array]] = {}

    def steps(self, name: str, operands: Operands, window: Window) -> list[KernelStep]:
        """The steps of one instruction. An operand that does not fit it raises ValueError.

        Operands may have any strides and may overlap: it is as if all were read before y is written.
        """
        if not _need_copies(name, operands):
            return self._in_place(name, operands, window)
        copies = {role: self._dense(role, array.shape, array.dtype) for role, array in operands.items()}
        before = [_copying(array, copies[role]) for role, array in operands.items() if role != "y" and array.size]
        return [*before, *self._in_place(name, copies, window), _copying(copies["y"], operands["y"])]

    def _in_place(self, name: str, operands: Operands, window: Window) -> list[KernelStep]:
        if name not in _PACKED:
            return [_computing(name, operands, window) if name in _KINDS else _copying(operands["x"], operands["y"])]
        packed, depth = operands["w"], operands["x"].shape[3]
        scales = operands["w_scale"][:, 0, 0] if "w_scale" in operands else self._ones(len(packed))
        if packed.shape[3] != (depth + 1) // 2 or len(scales) != len(packed) or packed.itemsize + scales.itemsize != 2:
            raise ValueError(f"w cannot be {packed.dtype} of the shape {packed.shape}")
        weights = self._dense("unpacked", (*packed.shape[:3], depth), np.dtype(np.int8))
        by_output = (each.reshape(1, len(each), -1, each.shape[-1], copy=False) for each in (packed, scales, weights))
        x, rescale, y = map(PackedOperand.of, by_output)
        outputs = ThreadShare(0, len(packed), 0, depth)
        unpacking = KernelStep(
            layout.UNPACKING, layout.Operands(x, _ABSENT, y, rescale), outputs, weights.size * _COPY_COST
        )
        others = {role: array for role, array in operands.items() if role != "w_scale"}
        return [unpacking, _computing("CONV", others | {"w": weights}, window)]

    def _ones(self, count: int) -> Array:
        ones = self._dense("ones", (count, 1), np.dtype(np.int8))
        ones.fill(1)
        return ones

    def _dense(self, use: str, shape: tuple[int, ...], kind: np.dtype[Any]) -> Array:
        """Scratch that all instructions share for one use. An outgrown array is kept for the steps that name it."""
        arrays, size = self._scratch.setdefault(use, []), math.prod(shape) * kind.itemsize
        if not arrays or len(arrays[-1]) < size:
            arrays.append(np.empty(2 * size, np.uint8))
        return arrays[-1][:size].view(kind).reshape(shape)


def _computing(name: str, operands: Operands, window: Window) -> KernelStep:
    window = window if name in _WINDOWED else Window()
    shaped = _shaped(name, operands, window)
    described = layout.Operands(**{role: PackedOperand.of(array) for role, array in shaped.items()})
    geometry = Geometry(*map(int, (*window.kernel, *window.stride, *window.dilation, *window.pad)))
    kind, x, y = _KINDS[name], described.x, described.y
    pixels, taps, is_product = math.prod(shaped["y"].shape[:3]), math.prod(window.kernel), kind <= layout.MATMUL
    span = _rounded_up(taps * x.depth, 2 * LANES) + 2 * LANES if is_product else _rounded_up(y.depth, LANES)
    block = min(max((_BLOCK_TERMS if is_product else _BLOCK_SUMS) // span // TILE_ROWS, 1) * TILE_ROWS - 1, MOST_PIXELS)
    rows = min(block, _rounded_up(pixels + 1, TILE_ROWS) - 1) + 1
    room = RoomSizes(
        sums=rows * (PANEL_COLUMNS if is_product else span),
        patches=span * (rows if is_product else taps * (name == "DEPTHWISE")),
        channels=max(x.depth, y.depth),
    )
    work = pixels * y.depth * (_OUTPUT_COST + taps * (x.depth if is_product else _TAP_COST))
    return KernelStep(kind, described, ThreadShare(0, pixels, 0, y.depth, block), work, span, geometry, room)


def _copying(x: Array, y: Array) -> KernelStep:
    """A copy, with its axes in the order of y's memory, and joined where both operands allow, to make long runs."""
    x = x if x.shape == y.shape else np.broadcast_to(x, y.shape)
    given = sorted(zip(y.shape, x.strides, y.strides, strict=True), key=lambda axis: abs(axis[2]))
    axes: list[tuple[int, int, int]] = []
    for size, x_stride, y_stride in (axis for axis in given if axis[0] != 1):
        if axes and (x_stride, y_stride) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            axes[-1] = (size * axes[-1][0], *axes[-1][1:])
        else:
            axes.append((size, x_stride, y_stride))
    shape, x_strides, y_strides = zip(*[(1, 0, 0)] * (4 - len(axes)), *reversed(axes), strict=True)
    source, target = (
        PackedOperand._make((array.ctypes.data, array.itemsize, *shape[1:], *strides))
        for array, strides in ((x, x_strides), (y, y_strides))
    )
    whole = ThreadShare(0, math.prod(shape[:3]), 0, shape[3])
    is_dense = (source.step, target.step) == (x.itemsize, y.itemsize)
    work = whole.end_pixel * _OUTPUT_COST + y.nbytes * (_COPY_COST if is_dense else _TAP_COST)
    return KernelStep(layout.COPYING, layout.Operands(source, _ABSENT, target, _ABSENT), whole, work)


def _need_copies(name: str, operands: Operands) -> bool:
    """The loops take a filter, a record or a list as one run, and write y while they still read."""
    y, runs = operands["y"], [operands[role] for role in _FLAT if role in operands]
    if any(array.size != max(array.shape) for array in runs if not array.flags.c_contiguous):
        return True
    if any(operands[role].strides[-1] != 1 for role in _RECORDS if role in operands):
        return True
    if name == "CONV" and not operands["w"][0].flags.c_contiguous:
        return True
    if name in _PACKED and not all(operands[role].flags.c_contiguous for role in ("w", "w_scale") if role in operands):
        return True
    is_elementwise = name in _KINDS and name not in (*_WINDOWED, "MATMUL")
    in_step = ("addend", "x", "w", "mask") if is_elementwise else ("addend",)
    return any(
        np.may_share_memory(y, array, _OVERLAP_EFFORT)
        and not (role in in_step and PackedOperand.of(array) == PackedOperand.of(y))
        for role, array in operands.items()
        if role != "y"
    )


def _shaped(name: str, operands: Operands, window: Window) -> dict[str, Array]:
    """Views with just the shapes that the loops assume. An operand that does not fit raises ValueError."""
    x, y = operands["x"].shape, operands["y"].shape
    depth = x[3] if name in ("CONV", "MATMUL") else y[3]
    filters = {
        "CONV": (y[3], *window.kernel, depth),
        "DEPTHWISE": (1, *window.kernel, depth),
        "MATMUL": (*y[:2], y[3], depth),
    }
    shapes = {
        "x": (y[0], *(x[1:3] if name in _WINDOWED else y[1:3]), depth),
        "w": filters.get(name, y),
        "x_zero": (1, 1, 1, depth),
        "w_zero": (1, 1, 1, y[3]),
        "rescale": (1, y[3], 1 + ("table" in operands), RESCALE.itemsize),
        "align": (1, y[3], 1, RESCALE.itemsize),
        "table": (1, 1, 1, TABLE_POINTS),
        "epsilon": (1, 1, 1, 8),
    }
    shaped = {}
    for role, array in operands.items():
        view, shape = array.reshape(1, 1, 1, -1, copy=False) if role in _FLAT else array, shapes.get(role, y)
        if array.itemsize not in ((2,) if role == "table" else (1, 2)) or (role in _RECORDS and view.shape != shape):
            raise ValueError(f"{role} cannot be {array.dtype} of the shape {array.shape}")
        shaped[role] = view if view.shape == shape else np.broadcast_to(view, shape)
    if name == "CONV":
        filters_as_rows = shaped["w"].reshape(y[3], -1, copy=False)
        shaped["w"] = np.broadcast_to(filters_as_rows, (*y[:2], *filters_as_rows.shape))
    return shaped


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
