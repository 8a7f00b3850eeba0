"""Gives tiles their places in one core's SRAM. Each takes the bytes that have been free longest, so that its load can
start as far ahead of its use as there is room for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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
        self._edges, self._busy_until = np.array([0, size]), np.array([-1, np.iinfo(np.int64).max])
        """The stretch from each edge to the next is in use up to the computation of this number."""

    def hold(self, address: int, nbytes: int, until: int) -> None:
        first, after = self._edges.searchsorted(address), self._edges.searchsorted(address + nbytes, "right")
        rest = self._busy_until[after - 1]
        self._edges = np.concatenate([self._edges[:first], [address, address + nbytes], self._edges[after:]])
        self._busy_until = np.concatenate([self._busy_until[:first], [until, rest], self._busy_until[after:]])

    def place(self, slots: Sequence[Slot], tiling: Tiling, floor: int) -> None:
        """Gives addresses to one part's slots, in the order of first use. All above `floor` is free, and is enough."""
        before = self._edges, self._busy_until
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
        starts = np.flatnonzero(self._edges + slot.nbytes <= self._size)
        stops = self._edges.searchsorted(self._edges[starts] + slot.nbytes)
        latest = np.maximum.reduceat(self._busy_until, np.stack([starts, stops], axis=1).ravel())[::2]
        if latest[best := latest.argmin()] >= slot.first:
            return False
        slot.address = int(self._edges[best])
        self.hold(slot.address, slot.nbytes, slot.last)
        return True
