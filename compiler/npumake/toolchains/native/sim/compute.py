"""The compute engine: one instruction's arithmetic, on its operands in SRAM."""

import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from npumake import numerics
from npumake.machine_code import MachineCode
from npumake.numerics import RESCALE, TABLE_POINTS, Array, Window
from npumake.toolchains.native.sim.kernels import layout
from npumake.toolchains.native.sim.kernels.layout import (
    LANES,
    MOST_PIXELS,
    PANEL_COLUMNS,
    TILE_ROWS,
    Geometry,
    PackedOperand,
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
_WORTH_A_THREAD = 1 << 24
"""In multiplications. Handing work over takes about as long as a quarter of these."""
_OUTPUT_COST, _TAP_COST = 128, 32
_OVERLAP_EFFORT: Any = 1000
_RECORDS = ("rescale", "align", "epsilon")

_threads = ContextVar("threads", default=1)


def _entry() -> object:
    from npumake.toolchains.native.sim.kernels.entry import execute

    return execute


_execute = MachineCode("simulator", 2, [Path(numerics.__file__), *Path(layout.__file__).parent.glob("*.py")], _entry)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Within this block, the caller's large instructions are split among this many threads, which changes no bit."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


class ComputeEngine:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(os.cpu_count(), "npumake-sim")
        self._needs = (0, 0, 0)
        self._unpacked = np.empty(0, np.int8)
        self._rooms: list[tuple[int, Array, layout.Room]] = []
        self._known: dict[tuple[object, ...], tuple[Callable[[], None], list[weakref.ref[Array]]]] = {}

    def execute(self, name: str, operands: Operands, window: Window) -> None:
        """Runs one instruction.

        Operands may have any strides and may overlap: it is as if all were read before y is written.
        What follows from their layout is worked out once, and kept for as long as these very arrays live.
        """
        key = (name, window, *operands, *map(id, operands.values()))
        if known := self._known.get(key):
            known[0]()
        elif _need_copies(name, operands):
            self._execute_on_copies(name, operands, window)
        else:
            run, forget = self._planned(name, operands, window), partial(self._known.pop, key)
            self._known[key] = run, [weakref.ref(array, forget) for array in operands.values()]
            run()

    def _planned(self, name: str, operands: Operands, window: Window) -> Callable[[], None]:
        if name in _PACKED:
            return self._planned_on_unpacked(operands, window)
        window = window if name in _WINDOWED else Window()
        shaped = _shaped(name, operands, window)
        described = layout.Operands(**{role: PackedOperand.of(array) for role, array in shaped.items()})
        geometry = Geometry(*map(int, (*window.kernel, *window.stride, *window.dilation, *window.pad)))
        kind, x, y = _KINDS[name], described.x, described.y
        pixels, taps, is_product = math.prod(shaped["y"].shape[:3]), math.prod(window.kernel), kind <= layout.MATMUL
        span = _rounded_up(taps * x.depth, 2 * LANES) + 2 * LANES if is_product else _rounded_up(y.depth, LANES)
        block = min(
            max((_BLOCK_TERMS if is_product else _BLOCK_SUMS) // span // TILE_ROWS, 1) * TILE_ROWS - 1, MOST_PIXELS
        )
        rows = min(block, _rounded_up(pixels + 1, TILE_ROWS) - 1) + 1
        patches = span * (rows if is_product else taps * (name == "DEPTHWISE"))
        self._reserve(rows * (PANEL_COLUMNS if is_product else span), patches, max(x.depth, y.depth))
        work = pixels * y.depth * (_OUTPUT_COST + taps * (x.depth if is_product else _TAP_COST))
        whole = ThreadShare(0, pixels, 0, y.depth, block)

        @cache
        def calls(parts: int) -> list[tuple[int, Array]]:
            shares = _split(whole, parts, is_product) if parts > 1 else [whole]
            return [_held(layout.described(kind, span, described, geometry, share)) for share in shares]

        def run() -> None:
            if len(own := calls(min(_threads.get(), work // _WORTH_A_THREAD))) == 1:
                _execute(own[0][0], self._room(0))
            else:
                self._together([partial(_execute, call, self._room(n)) for n, (call, _) in enumerate(own)])

        return run

    def _planned_on_unpacked(self, operands: Operands, window: Window) -> Callable[[], None]:
        packed, depth = operands["w"], operands["x"].shape[3]
        scales = operands["w_scale"][:, 0, 0] if "w_scale" in operands else np.ones((len(packed), 1), np.int8)
        if packed.shape[3] != (depth + 1) // 2 or len(scales) != len(packed) or packed.itemsize + scales.itemsize != 2:
            raise ValueError(f"w cannot be {packed.dtype} of the shape {packed.shape}")
        if (size := math.prod(shape := (*packed.shape[:3], depth))) > len(self._unpacked):
            self._unpacked = np.empty(2 * size, np.int8)
        weights = self._unpacked[:size].reshape(shape)
        others = {role: array for role, array in operands.items() if role != "w_scale"}
        convolve = self._planned("CONV", others | {"w": weights}, window)
        by_output = (each.reshape(1, len(each), -1, each.shape[-1], copy=False) for each in (packed, scales, weights))
        x, rescale, y = map(PackedOperand.of, by_output)
        roles = layout.Operands(x, PackedOperand(), y, rescale)
        call = _held(layout.described(layout.UNPACKING, 0, roles, Geometry(*[0] * 8), ThreadShare(*[0] * 5)))
        own = weights, None if "w_scale" in operands else scales  # The plan must not keep the caller's arrays alive.

        def run(_: object = own) -> None:
            _execute(call[0], self._room(0))
            convolve()

        return run

    def _execute_on_copies(self, name: str, operands: Operands, window: Window) -> None:
        copies = {role: np.array(array, order="C") for role, array in operands.items()}
        self._planned(name, copies, window)()
        operands["y"][...] = copies["y"]

    def _reserve(self, *needs: int) -> None:
        if any(need > have for need, have in zip(needs, self._needs, strict=True)):
            sums, patches, channels = map(max, needs, self._needs)
            self._needs, self._rooms = (sums, patches, channels), []

    def _room(self, number: int) -> int:
        while len(self._rooms) <= number:
            room = layout.room_for(*self._needs)
            self._rooms.append((*_held(layout.addresses_of(room)), room))
        return self._rooms[number][0]

    def _together(self, calls: list[partial[int]]) -> None:
        """Runs the calls on worker threads. What none has begun is taken back, as when the process has been forked."""
        others = [(call, self._pool.submit(call)) for call in calls[1:]]
        calls[0]()
        for call, future in others:
            call() if future.cancel() else future.result()


def _held(array: Array) -> tuple[int, Array]:
    """An array's address, with the array, which must live as long."""
    return array.ctypes.data, array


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
    in_step = ("addend",) if name in (*_WINDOWED, *_PACKED, "MATMUL") else ("addend", "x", "w", "mask")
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


def _split(whole: ThreadShare, parts: int, is_product: bool) -> list[ThreadShare]:
    """Divides an instruction among threads: by channels where it has few pixels, so that none lay out the same
    weights.
    """
    pixels, channels = whole.end_pixel, whole.end_channel
    if is_product and channels >= max(pixels, parts * PANEL_COLUMNS):
        size = _rounded_up(-(-channels // parts), PANEL_COLUMNS)
        return [ThreadShare(0, pixels, at, min(at + size, channels), whole.block) for at in range(0, channels, size)]
    size = -(-pixels // parts)
    return [ThreadShare(at, min(at + size, pixels), 0, channels, whole.block) for at in range(0, pixels, size)]


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
