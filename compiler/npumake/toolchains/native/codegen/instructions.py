"""Parts as loads, computations and stores. A core loads only what it lacks, and stores only what is loaded later."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from npumake.config.target import NativeTarget
from npumake.lowering.network.view import Buffer, Index, View
from npumake.numerics import Array
from npumake.toolchains.native.codegen.residency import Resident, residents
from npumake.toolchains.native.codegen.splitting import CorePart
from npumake.toolchains.native.codegen.sram import Slot, Sram
from npumake.toolchains.native.codegen.tiles import ALIGNMENT, boxes, computation, cut, dense, tile_bytes
from npumake.toolchains.native.codegen.tiling import Tiler, Tiling, TilingContext
from npumake.toolchains.native.isa.table import Instruction, Region
from npumake.toolchains.native.program import Primitive

MAX_PIECES = 6
"""A tile that is needed in more pieces than this along every axis is moved whole."""
ROOM_STEPS = 32
"""Room is counted in so many steps of SRAM, so that like layers share one search for a tiling."""


@dataclass(frozen=True)
class Transfer:
    dram: View
    sram: Region

    def __getitem__(self, index: Index) -> "Transfer":
        inner = View(self.dram.buffer, 0, self.sram.shape, self.sram.strides)[index]
        address = self.sram.address + inner.offset * self.sram.bits // 8
        return Transfer(self.dram[index], Region(address, self.sram.bits, inner.shape, inner.strides))


@dataclass
class Task:
    """One tile of a part."""

    part: CorePart
    progress: float
    """Its part's step, and how far through the part it is."""
    loads: list[Transfer]
    computation: Instruction | None
    stores: list[Transfer]


def lower(parts: Sequence[CorePart], outputs: Sequence[View], tiler: Tiler, target: NativeTarget) -> list[Task]:
    loaded, by_core = _Marks(), defaultdict[int, list[CorePart]](list)
    for part in parts:
        by_core[part.core].append(part)
    tasks = {part: each for own in by_core.values() for part, each in _Core(own, tiler, target).tasks()}
    ordered = [task for part in parts for task in tasks[part]]
    for view in (*outputs, *(load.dram for task in ordered for load in task.loads if load.dram.buffer.data is None)):
        loaded[view][...] = True
    for task in ordered:
        task.stores = [result[piece] for result in task.stores for piece in _pieces(loaded[result.dram])]
    return ordered


class _Core:
    def __init__(self, parts: Sequence[CorePart], tiler: Tiler, target: NativeTarget) -> None:
        self._parts, self._tiler, self._size = parts, tiler, target.sram_bytes // ALIGNMENT * ALIGNMENT
        self._alive = residents(parts, tiler, self._size)
        self._sram, self._present = Sram(self._size), defaultdict[int, _Marks](_Marks)

    def tasks(self) -> Iterator[tuple[CorePart, list[Task]]]:
        homes = [self._homes(number) for number in range(len(self._parts))]
        tilings = [self._tiling(number, home) for number, home in enumerate(homes)]
        tiles = [
            [
                cut(part.primitive, box)
                for box in boxes(part.primitive.operands["y"].shape, each.size, each.channels_outermost)
            ]
            for part, each in zip(self._parts, tilings, strict=True)
        ]
        starts = np.cumsum([0, *map(len, tiles)]).tolist()
        for number, part in enumerate(self._parts):
            for each in self._alive[number]:
                if each.uses[0] == number:
                    self._sram.hold(each.address, each.nbytes, starts[each.uses[-1] + 1] - 1)
            slots = _slots(tiles[number], tilings[number], starts[number])
            self._sram.place(
                [*dict.fromkeys(s for each in slots for s in each.values())], tilings[number], self._floor(number)
            )
            yield (
                part,
                [
                    self._task(part, tile, homes[number], each, starts[number] + n, n / len(slots))
                    for n, (tile, each) in enumerate(zip(tiles[number], slots, strict=True))
                ],
            )

    def _homes(self, number: int) -> dict[str, Resident]:
        held = {each.buffer: each for each in self._alive[number] if number in each.uses}
        return {role: held[v.buffer] for role, v in self._parts[number].primitive.operands.items() if v.buffer in held}

    def _floor(self, number: int) -> int:
        return max((each.address + each.nbytes for each in self._alive[number]), default=0)

    def _tiling(self, number: int, homes: dict[str, Resident]) -> Tiling:
        part, room, step = self._parts[number], self._size - self._floor(number), max(self._size // ROOM_STEPS, 1)
        room = room if room == self._size else min(max(room // step * step, self._tiler.room_for(part.primitive)), room)
        return self._tiler.choose(part.primitive, TilingContext(room, frozenset(homes), part.exchanges))

    def _task(
        self,
        part: CorePart,
        tile: Primitive,
        homes: dict[str, Resident],
        slots: dict[str, Slot],
        count: int,
        done: float,
    ) -> Task:
        regions, loads, present = {}, [], self._present[part.band]
        for role, view in tile.operands.items():
            once = view.compact()
            if role in homes:
                regions[role], marks = homes[role].region(view), present[once]
                if role != "y" and view.size and not marks.all():
                    loads += [Transfer(once, homes[role].region(once))[piece] for piece in _pieces(~marks)]
                marks[...] = True
            elif role in slots:
                regions[role] = dense(view, slots[role].address)
                if role != "y" and view.size and slots[role].first == count:
                    loads.append(Transfer(once, dense(once, slots[role].address)))
        # A copy to DRAM needs no computation.
        instruction = computation(tile, regions, part.core) if "y" in regions else None
        result = Transfer(tile.operands["y"], regions.get("y", regions["x"]))
        return Task(part, part.step + done, loads, instruction, [result])


def _slots(tiles: Sequence[Primitive], tiling: Tiling, start: int) -> list[dict[str, Slot]]:
    """The SRAM slots of each tile's operands. An operand that the tile before also had keeps its slot."""
    held: dict[str, tuple[View, Slot]] = {}
    slots = []
    for count, tile in enumerate(tiles, start):
        for role in tiling.slot_bytes:
            view = tile.operands[role].compact()
            if role not in held or held[role][0] != view:
                held[role] = view, Slot(role, tile_bytes(view), count, count)
            held[role][1].last = count
        slots.append({role: slot for role, (_, slot) in held.items()})
    return slots


class _Marks:
    """A flag for each element of every buffer."""

    def __init__(self) -> None:
        self._flags: dict[Buffer, Array] = {}

    def __getitem__(self, view: View) -> Array:
        if view.buffer not in self._flags:
            self._flags[view.buffer] = np.zeros(view.buffer.size, bool)
        return view.of(self._flags[view.buffer])


def _pieces(marks: Array, index: Index | None = None) -> list[Index]:
    """A few boxes that cover what is marked. A box may take every second or third position, as a stride reads."""
    index = index or tuple(slice(0, size, 1) for size in marks.shape)
    box = marks[index]
    if (count := np.count_nonzero(box)) in (0, box.size):
        return [index] if count else []
    cuts: list[tuple[int, int, list[range]]] = []
    for axis in (axis for axis, size in enumerate(box.shape) if size > 1):
        others, positions = (
            tuple(each for each in range(box.ndim) if each != axis),
            range(marks.shape[axis])[index[axis]],
        )
        some = np.asarray(box.any(others))
        used, edges = np.flatnonzero(some), np.flatnonzero(np.diff(some.astype(np.int8) + box.all(others))) + 1
        if len(steps := np.unique(np.diff(used))) == 1 and len(used) < len(some):
            cuts.append((1, axis, [positions[used[0] : used[-1] + 1 : steps[0]]]))
        elif 0 < len(edges) < MAX_PIECES:
            cuts.append((len(edges) + 1, axis, [positions[a:b] for a, b in pairwise([0, *edges, len(some)])]))
    if not cuts:
        return [index]
    _, axis, runs = min(cuts, key=lambda each: each[:2])
    narrowed = ((*index[:axis], slice(run.start, run.stop, run.step), *index[axis + 1 :]) for run in runs)
    return [piece for each in narrowed for piece in _pieces(marks, each)]
