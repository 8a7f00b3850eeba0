"""Chooses each primitive's tile size and loop order, by estimated cycles."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from npumake.config.target import NativeTarget
from npumake.errors import CompilerError
from npumake.lowering.network.layers import ROW_KINDS, Kind
from npumake.lowering.network.view import Shape, View
from npumake.toolchains.native.codegen.tiles import axes_of, computation, dense, largest_tile, tile_bytes, tile_counts
from npumake.toolchains.native.isa.table import Region
from npumake.toolchains.native.program import Primitive
from npumake.toolchains.native.sim import costs

SIZES_TRIED = 4
"""For each channel count, the largest few pixel counts that fit."""
LEAST_ROOM = 8
"""One part in this many of SRAM is always left to tiles."""
LATE_CONSTANTS = 0.25
"""The share of a layer's first weights that is taken to arrive after the layer before has ended."""
TRAFFIC_WEIGHT = 0.25
"""A transfer that hides behind this computation still takes the channel from other cores and from later weights."""
TOLERANCE = 1.01
"""Among tilings this close to the best, the one with the fewest tiles wins: it is smaller and simulates faster."""


@dataclass(frozen=True)
class Tiling:
    size: Shape
    channels_outermost: bool
    slot_bytes: dict[str, int]
    copies: dict[str, int]
    """Two for an operand that changes from tile to tile, so that its transfer overlaps the computation."""


@dataclass(frozen=True)
class TilingContext:
    """What a tiling depends on besides its primitive."""

    room: int
    resident: frozenset[str] = frozenset()
    """The roles that stay in SRAM, and so need no tiles."""
    exchanges: bool = False
    """Whether those still pass through DRAM, to and from other cores."""


class Tiler:
    def __init__(self, target: NativeTarget) -> None:
        self._target = target
        self._chosen: dict[object, Tiling] = {}
        self._rooms: dict[object, int] = {}

    def room_for(self, primitive: Primitive) -> int:
        """The SRAM in which a primitive runs about as fast as in more: enough for the array's width, over a few
        pixels.
        """
        if (key := _layout(primitive)) not in self._rooms:
            shape, sram = primitive.operands["y"].shape, self._target.sram_bytes
            channels = shape[3] if primitive.kind in ROW_KINDS else min(shape[3], self._target.array_columns)
            tile = largest_tile(primitive, (1, 1, min(shape[2], self._target.array_rows), channels))
            self._rooms[key] = min(max(2 * sum(map(tile_bytes, tile.operands.values())), sram // LEAST_ROOM), sram)
        return self._rooms[key]

    def choose(self, primitive: Primitive, setting: TilingContext) -> Tiling:
        if (key := (_layout(primitive), setting)) not in self._chosen:
            self._chosen[key] = self._search(primitive, setting)
        return self._chosen[key]

    def _search(self, primitive: Primitive, setting: TilingContext) -> Tiling:
        shape = primitive.operands["y"].shape
        found: list[tuple[float, int, Tiling]] = []
        whole_rows = primitive.kind in ROW_KINDS
        for channels in [shape[3]] if whole_rows else _channel_sizes(shape[3], self._target.array_columns):
            if found and channels < min(shape[3], self._target.array_columns):
                break  # Narrower tiles leave the array idle: they are only for when nothing else fits.
            options = (self._options(primitive, (*pixels, channels), setting) for pixels in _pixel_sizes(shape[:3]))
            for fitting in itertools.islice(filter(None, options), SIZES_TRIED):
                found += fitting
        if not found:
            raise CompilerError(f'no tile of node "{primitive.node}" fits in the SRAM of {self._target.name}')
        best = min(cycles for cycles, _, _ in found)
        return min((each for each in found if each[0] <= best * TOLERANCE), key=lambda each: each[1::-1])[2]

    def _options(self, primitive: Primitive, size: Shape, setting: TilingContext) -> list[tuple[float, int, Tiling]]:
        """(cycles, tiles, tiling) for each loop order, or nothing where the size does not fit."""
        tile, counts = largest_tile(primitive, size), tile_counts(primitive.operands["y"].shape, size)
        views, resident = tile.operands, setting.resident
        cut_along = {role: _cut_along(primitive, role, counts) for role in views}
        computes = primitive.kind != Kind.COPY or "y" in resident
        slot_bytes = {r: tile_bytes(v) for r, v in views.items() if r not in resident and (computes or r != "y")}
        copies = {role: 2 if cut_along[role] else 1 for role in slot_bytes}
        if sum(slot_bytes[role] * copies[role] for role in slot_bytes) > setting.room:
            return []
        tiles, compute = math.prod(counts), 0
        if computes:
            regions = {
                r: Region(0, v.buffer.bits, v.shape, v.strides) if r in resident else dense(v, 0)
                for r, v in views.items()
            }
            compute = costs.compute_cycles(computation(tile, regions), self._target)
        moved = [role for role in views if role not in resident or (setting.exchanges and role != "addend")]
        transfer = {role: self._transfer_cycles(views[role]) for role in moved}
        # The first loads and the last store overlap nothing, but for constants that arrive ahead.
        exposed = sum(
            cycles * (1 if views[r].buffer.data is None else LATE_CONSTANTS) for r, cycles in transfer.items()
        )
        options = []
        for order in ((3, 0, 1, 2), (0, 1, 2, 3)):
            times = {r: _transfers(order, counts, cut_along[r]) for r in moved}
            times |= {r: math.prod(counts[axis] for axis in cut_along[r]) for r in resident.intersection(moved)}
            repeats = sum((times[role] - 1) * transfer[role] for role in moved)
            cycles = exposed + compute + max((tiles - 1) * compute, repeats)
            traffic = repeats + sum(transfer.values())
            options.append((cycles + TRAFFIC_WEIGHT * traffic, tiles, Tiling(size, order[0] == 3, slot_bytes, copies)))
        return options

    def _transfer_cycles(self, tile: View) -> int:
        view = tile.compact()
        region = Region(0, view.buffer.bits, view.shape, view.strides)
        return costs.setup_cycles(self._target) + costs.transfer_cycles(region, self._target)


def _layout(primitive: Primitive) -> object:
    views = primitive.operands.items()
    return (
        primitive.kind,
        primitive.window,
        *((r, v.shape, v.strides, v.buffer.bits, v.buffer.data is None) for r, v in views),
    )


def _cut_along(primitive: Primitive, role: str, counts: Shape) -> set[int]:
    """The output axes along which one tile's operand differs from the next's."""
    axes = axes_of(primitive.kind, role)
    return {axis for axis in axes if axis is not None and counts[axis] > 1}


def _transfers(order: Shape, counts: Shape, cut_along: set[int]) -> int:
    """Counts an operand's transfers. It stays in SRAM through the loops inside the innermost one that changes it."""
    depth = max((order.index(axis) + 1 for axis in cut_along), default=0)
    return math.prod(counts[axis] for axis in order[:depth])


def _shrinking(size: int) -> Iterator[int]:
    """Sizes that split `size` evenly into more and more parts, down to 1."""
    part = size
    while True:
        yield part
        if part == 1:
            return
        part = min(math.ceil(size / math.ceil(math.ceil(size / part) * 1.4)), part - 1)


def _pixel_sizes(shape: Shape) -> Iterator[Shape]:
    """Yields ever smaller tiles of pixels. Outer axes shrink first, which keeps transfers long."""
    yield shape
    for axis, size in enumerate(shape):
        for part in itertools.islice(_shrinking(size), 1, None):
            yield (*[1] * axis, part, *shape[axis + 1 :])


def _channel_sizes(channels: int, columns: int) -> Iterator[int]:
    for blocks in _shrinking(math.ceil(channels / columns)):
        yield min(blocks * columns, channels)
    yield from itertools.islice(_shrinking(min(channels, columns)), 1, None)
