"""Chooses which activations stay in a core's SRAM from one primitive to the next, and where."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from npumake.lowering.network.view import Buffer, View
from npumake.toolchains.native.codegen.splitting import CorePart
from npumake.toolchains.native.codegen.tiles import aligned, extent
from npumake.toolchains.native.codegen.tiling import Tiler
from npumake.toolchains.native.isa.table import Region


@dataclass(eq=False)
class Resident:
    """A stretch of a buffer, laid out in SRAM as it is in DRAM, so that every view of it keeps its strides."""

    buffer: Buffer
    start: int
    stop: int
    """Offsets in the buffer."""
    uses: list[int] = field(default_factory=list)
    """The numbers of the core's parts that read or write it."""
    address: int = 0

    @property
    def nbytes(self) -> int:
        return aligned((self.stop - self.start) * self.buffer.bits // 8)

    @property
    def life(self) -> range:
        return range(self.uses[0], self.uses[-1] + 1)

    def region(self, view: View) -> Region:
        offset = view.offset - self.start if view.size else 0
        return Region(self.address + offset * self.buffer.bits // 8, self.buffer.bits, view.shape, view.strides)


def residents(parts: Sequence[CorePart], tiler: Tiler, sram_bytes: int) -> list[list[Resident]]:
    """For each of one core's parts, what is in SRAM meanwhile. Every part keeps the room that its tiles need."""
    limits = [sram_bytes - tiler.room_for(part.primitive) for part in parts]
    taken, chosen = [0] * len(parts), []
    # A byte saves a transfer at each use, and costs room for as long as it lives.
    for each in sorted(_candidates(parts), key=lambda each: len(each.life) / len(each.uses)):
        if all(taken[number] + each.nbytes <= limits[number] for number in each.life):
            chosen.append(each)
            for number in each.life:
                taken[number] += each.nbytes
    alive: list[list[Resident]] = [[] for _ in parts]
    for each in sorted(chosen, key=lambda each: -each.nbytes):
        others = {other for number in each.life for other in alive[number]}
        each.address = first_gap(each.nbytes, 0, [(other.address, other.nbytes) for other in others])
        if all(each.address + each.nbytes <= limits[number] for number in each.life):
            for number in each.life:
                alive[number].append(each)
    return alive


def first_gap(needed: int, start: int, taken: Sequence[tuple[int, int]]) -> int:
    """The lowest address with room for a buffer, among the addresses and sizes that are `taken`."""
    for address, size in sorted(taken):
        if address - start >= needed:
            break
        start = max(start, aligned(address + size))
    return start


def _candidates(parts: Sequence[CorePart]) -> list[Resident]:
    views: dict[tuple[Buffer, int], list[tuple[int, View]]] = defaultdict(list)
    for number, part in enumerate(parts):
        for view in part.primitive.operands.values():
            if view.buffer.data is None and view.size:
                views[view.buffer, part.band].append((number, view))
    found = []
    for (buffer, _), uses in views.items():
        extents = [extent(view) for _, view in uses]
        start, stop = min(each[0] for each in extents), max(each[1] for each in extents)
        found.append(Resident(buffer, start, stop, sorted({number for number, _ in uses})))
    return [each for each in found if len(each.uses) > 1]
