"""Gives tiles their places in one core's SRAM. Each takes the bytes that have been free longest, so that its load can
start as far ahead of its use as there is room for."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from npumake.toolchains.native.codegen.tiling import Tiling


@dataclass(eq=False)
class Slot:
    """Room for one tile, from one of the core's computations to another."""

    role: str
    nbytes: int
    first: int
    last: int
    address: int = 0


class Sram:
    def __init__(self, size: int) -> None:
        self._size = size
        self._edges, self._busy_until = [0, size], [-1, math.inf]
        """The stretch from each edge to the next is in use up to the computation of this number."""

    def hold(self, address: int, nbytes: int, until: int) -> None:
        first, after = bisect_left(self._edges, address), bisect_right(self._edges, address + nbytes)
        self._edges[first:after] = address, address + nbytes
        self._busy_until[first:after] = until, self._busy_until[after - 1]

    def place(self, slots: Sequence[Slot], tiling: Tiling, floor: int) -> None:
        """Gives addresses to one part's slots, in the order of first use. All above `floor` is free, and is enough."""
        before = self._edges.copy(), self._busy_until.copy()
        if all(self._take_stalest(slot) for slot in slots if slot.nbytes):
            return
        # The gaps came out too small, so each operand takes turns in places of its own.
        self._edges, self._busy_until = before
        for role, size in tiling.slot_bytes.items():
            for number, slot in enumerate(slot for slot in slots if slot.role == role and slot.nbytes):
                slot.address = floor + number % tiling.copies[role] * size
                self.hold(slot.address, slot.nbytes, slot.last)
            floor += size * tiling.copies[role]

    def _take_stalest(self, slot: Slot) -> bool:
        edges, busy_until, latest = self._edges, self._busy_until, float(slot.first)
        for start in range(bisect_right(edges, self._size - slot.nbytes)):
            if busy_until[start] < latest:
                until = max(busy_until[start : bisect_left(edges, edges[start] + slot.nbytes, start)])
                if until < latest:
                    slot.address, latest = edges[start], until
        if latest == slot.first:
            return False
        self.hold(slot.address, slot.nbytes, slot.last)
        return True
