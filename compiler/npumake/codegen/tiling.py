"""Chooses each primitive's tile size and loop order, by estimated cycles."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from npumake.codegen.tiles import Tile, axes_of, largest_tile, tile_counts
from npumake.config.target import Target
from npumake.errors import CompilerError
from npumake.isa.table import Region
from npumake.qir.layers import ROW_KINDS, Kind
from npumake.qir.program import Primitive
from npumake.qir.view import Shape
from npumake.sim import costs

SIZES_TRIED = 4
"""For each channel count, the largest few pixel counts that fit."""
TOLERANCE = 1.02
"""Among tilings this close to the best, the one with the fewest tiles wins: it is smaller and simulates faster."""


@dataclass(frozen=True)
class Tiling:
    size: Shape
    channels_outermost: bool
    slot_bytes: dict[str, int]
    copies: dict[str, int]
    """Two for an operand that changes from tile to tile, so that its transfer overlaps the computation."""


class Tiler:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._chosen: dict[object, Tiling] = {}

    def choose(self, primitive: Primitive) -> Tiling:
        layout = tuple((role, v.shape, v.strides, v.buffer.bits) for role, v in primitive.operands.items())
        key = (primitive.kind, primitive.window, layout)
        if key not in self._chosen:
            self._chosen[key] = self._search(primitive)
        return self._chosen[key]

    def _search(self, primitive: Primitive) -> Tiling:
        shape = primitive.operands["y"].shape
        found: list[tuple[int, int, Tiling]] = []
        whole_rows = primitive.kind in ROW_KINDS
        for channels in [shape[3]] if whole_rows else _channel_sizes(shape[3], self._target.array_columns):
            if found and channels < min(shape[3], self._target.array_columns):
                break  # Narrower tiles leave the array idle: they are only for when nothing else fits.
            options = (self._options(primitive, (*pixels, channels)) for pixels in _pixel_sizes(shape[:3]))
            for fitting in itertools.islice(filter(None, options), SIZES_TRIED):
                found += fitting
        if not found:
            raise CompilerError(f'no tile of node "{primitive.node}" fits in the SRAM of {self._target.name}')
        best = min(cycles for cycles, _, _ in found)
        return min((each for each in found if each[0] <= best * TOLERANCE), key=lambda each: each[1::-1])[2]

    def _options(self, primitive: Primitive, size: Shape) -> list[tuple[int, int, Tiling]]:
        """(cycles, tiles, tiling) for each loop order, or nothing where the size does not fit."""
        tile, counts = largest_tile(primitive, size), tile_counts(primitive.operands["y"].shape, size)
        cut_along = {role: _cut_along(primitive, role, counts) for role in tile.views}
        held = [role for role in tile.views if (primitive.kind, role) != (Kind.COPY, "y")]
        slot_bytes = {role: tile.sram_bytes(role) for role in held}
        copies = {role: 2 if cut_along[role] else 1 for role in held}
        if sum(slot_bytes[role] * copies[role] for role in held) > self._target.sram_bytes:
            return []
        tiles = math.prod(counts)
        transfer = {role: self._transfer_cycles(tile, role) for role in tile.views}
        compute = 0
        if primitive.kind != Kind.COPY:
            compute = costs.compute_cycles(tile.instruction(dict.fromkeys(tile.views, 0)), self._target)
        options = []
        for order in ((3, 0, 1, 2), (0, 1, 2, 3)):
            # The first loads and the last store overlap nothing; the rest overlap the computation.
            repeats = sum((_transfers(order, counts, cut_along[role]) - 1) * transfer[role] for role in transfer)
            cycles = sum(transfer.values()) + compute + max((tiles - 1) * compute, repeats)
            options.append((cycles, tiles, Tiling(size, order[0] == 3, slot_bytes, copies)))
        return options

    def _transfer_cycles(self, tile: Tile, role: str) -> int:
        view = tile.views[role].compact()
        region = Region(0, view.buffer.bits, view.shape, view.strides)
        return self._target.dma_setup_cycles + costs.transfer_cycles(region, self._target)


def _cut_along(primitive: Primitive, role: str, counts: Shape) -> set[int]:
    """The output axes along which one tile's operand differs from the next's."""
    axes = axes_of(primitive.kind, role)
    return {axis for axis in axes if axis is not None and counts[axis] > 1}


def _transfers(order: Shape, counts: Shape, cut_along: set[int]) -> int:
    """An operand stays in SRAM through the loops inside the innermost one that changes it."""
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
    """Outer axes shrink first, which keeps transfers long."""
    yield shape
    for axis, size in enumerate(shape):
        for part in itertools.islice(_shrinking(size), 1, None):
            yield (*[1] * axis, part, *shape[axis + 1 :])


def _channel_sizes(channels: int, columns: int) -> Iterator[int]:
    for blocks in _shrinking(math.ceil(channels / columns)):
        yield min(blocks * columns, channels)
    yield from itertools.islice(_shrinking(min(channels, columns)), 1, None)
