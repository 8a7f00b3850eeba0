"""Shares each primitive among cores. They have no link but DRAM, so a split is worth only what it does not move.

A cut across pixels has every core load all the weights, and a cut across channels all the input.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from npumake.config.target import NativeTarget
from npumake.lowering.network.layers import ROW_KINDS
from npumake.toolchains.native.codegen.tiles import axes_of, computation, cut, dense, tile_bytes
from npumake.toolchains.native.program import Primitive
from npumake.toolchains.native.sim import costs

CHANNELS = 3
EXPOSED_SHARE = 0.5
"""Of the time that cores take to exchange activations, this much overlaps no computation."""
LEVELS = 12
"""The search keeps one sequence for each of so many amounts of weights loaded ahead."""
HELD_SHARE = 0.45
"""A core's part of a tensor that takes more of SRAM than this is unlikely to stay there."""


@dataclass(frozen=True, eq=False)
class CorePart:
    """What one core computes of a primitive."""

    primitive: Primitive
    core: int
    step: int
    """Parts of one step run side by side."""
    exchanges: bool = False
    """Whether other cores need its result, and it theirs."""
    band: int = 0
    """A core's parts find each other's results in SRAM only within one band."""


@dataclass(frozen=True)
class Split:
    axis: int
    cores: int


@dataclass(frozen=True)
class _Option:
    split: Split
    parts: list[Primitive]
    cycles: int
    constant_cycles: float


class _Path(NamedTuple):
    cycles: float
    ahead: float
    """Weights that have been loaded before their turn, in cycles of the channel."""
    last: _Option | None
    before: "_Path | None"


_WHOLE = Split(0, 1)


class Splitter:
    def __init__(self, primitives: Sequence[Primitive], target: NativeTarget, cores: int) -> None:
        self._primitives, self._target, self._cores = primitives, target, cores
        self._options = [self._options_of(primitive) for primitive in primitives]
        self._exchanged = cache(self._activation_cycles)

    def parts(self, room_ahead: float) -> list[CorePart]:
        """Splits every primitive by the quickest sequence of splits, if this share of SRAM can hold weights ahead of
        use.

        A step lasts as long as its computation or its transfers. What the channel has left loads later weights.
        """
        most = room_ahead * self._cores * self._target.sram_bytes / self._target.dram_bytes_per_cycle
        paths = {(_WHOLE, 0): _Path(0, 0, None, None)}
        for step, options in enumerate(self._options):
            longer: dict[tuple[Split, int], _Path] = {}
            for (before, _), path in paths.items():
                for number, option in enumerate(options):
                    exchange = self._exchanged(step, number, before)
                    owed = exchange + option.constant_cycles - path.ahead
                    lasts = max(option.cycles + EXPOSED_SHARE * exchange, owed)
                    cycles, ahead = path.cycles + lasts, min(lasts - owed, most)
                    rival = longer.get(key := (option.split, round(LEVELS * ahead / most)))
                    if rival is None or cycles - ahead / 2 < rival.cycles - rival.ahead / 2:
                        longer[key] = _Path(cycles, ahead, option, path)
            paths = longer
        chosen, path = [], min(paths.values(), key=lambda each: each.cycles)
        while path.last and path.before:
            chosen.append(path.last)
            path = path.before
        # Fewer cores are spread over all, so that each keeps some of the pixels that it had.
        return [
            CorePart(each, n * self._cores // option.split.cores, step, option.split.axis == CHANNELS)
            for step, option in enumerate(reversed(chosen))
            for n, each in enumerate(option.parts)
        ]

    def _options_of(self, primitive: Primitive) -> list[_Option]:
        shape, options = primitive.operands["y"].shape, []
        across_pixels = next((axis for axis in range(CHANNELS) if shape[axis] >= self._cores), 1)
        axes = [across_pixels] if primitive.kind in ROW_KINDS else [across_pixels, CHANNELS]
        counts = [count for count in (2, 3, 4, 6, 8) if count <= self._cores]
        for split in [_WHOLE, *(Split(axis, count) for axis in axes for count in counts)]:
            unit = self._target.array_columns if split.axis == CHANNELS else 1
            if (units := math.ceil(shape[split.axis] / unit)) >= split.cores:
                edges = [min(units * n // split.cores * unit, shape[split.axis]) for n in range(split.cores + 1)]
                boxes = (
                    tuple(range(start, stop) if axis == split.axis else range(size) for axis, size in enumerate(shape))
                    for start, stop in pairwise(edges)
                )
                parts = [cut(primitive, box) for box in boxes]
                constants = sum(
                    tile_bytes(v) for part in parts for v in part.operands.values() if v.buffer.data is not None
                )
                options.append(
                    _Option(split, parts, max(map(self._cycles, parts)), constants / self._target.dram_bytes_per_cycle)
                )
        return options

    def _cycles(self, part: Primitive) -> int:
        regions = {role: dense(view, 0) for role, view in part.operands.items()}
        return costs.compute_cycles(computation(part, regions), self._target)

    def _activation_cycles(self, step: int, number: int, before: Split) -> float:
        """Estimates the cycles of moving activations, as if every input were computed under the split before."""
        whole, option, moved = self._primitives[step], self._options[step][number], 0.0
        split = option.split
        for role, view in whole.operands.items():
            size, read = tile_bytes(view), sum(tile_bytes(part.operands[role]) for part in option.parts)
            if role == "y" or view.buffer.data is not None:
                continue
            if max(read / split.cores, size / before.cores) > HELD_SHARE * self._target.sram_bytes:
                moved += size + read
            elif split == before and (split == _WHOLE or split.axis in axes_of(whole.kind, role)):
                moved += 2 * max(read - size, 0)  # The rows that neighbours both read.
            else:
                at_hand = read / split.cores * min(split.cores, before.cores) / before.cores
                moved += min(size, read - at_hand) + read - at_hand
        return moved / self._target.dram_bytes_per_cycle
