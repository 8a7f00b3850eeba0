"""Which earlier instructions of other queues each instruction must follow, from the bytes that they touch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npumake.toolchains.native.isa.table import Instruction, Region


class Ordering:
    """Vector clocks: what each queue knows, through its waits, of how far the others have come."""

    def __init__(self, queues: int) -> None:
        self.known = [[0] * queues for _ in range(queues)]
        self._at_retirement = [[[0] * queues] for _ in range(queues)]

    def issued(self, queue: int) -> int:
        return self.known[queue][queue]

    def issue(self, queue: int) -> None:
        self.known[queue][queue] += 1
        self._at_retirement[queue].append(list(self.known[queue]))

    def wait(self, queue: int, on: int, retired: int) -> None:
        self.known[queue] = list(map(max, self.known[queue], self._at_retirement[on][retired]))

    def settle(self, queue: int, needs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """Has `queue` wait for each (queue, retired). Gives those that the others do not imply."""
        waits = []
        for on, retired in sorted(needs, key=lambda need: -sum(self._at_retirement[need[0]][need[1]])):
            if retired > self.known[queue][on]:
                self.wait(queue, on, retired)
                waits.append((on, retired))
        return waits


class _Access(NamedTuple):
    count_in_queue: int
    start: int
    end: int
    region: Region | None
    """None where it fills its extent."""


class Accesses:
    """A log of each memory's reads and writes, by queue. Only what a queue has not yet waited for is searched."""

    def __init__(self, constant_bytes: int, largest_memory: int) -> None:
        self._constant_bytes, self._addresses = constant_bytes, np.empty(largest_memory, np.uint8)
        self._logs: dict[int | None, dict[tuple[int, bool], list[_Access]]] = defaultdict(lambda: defaultdict(list))

    def record(self, instruction: Instruction, queue: int, known: Sequence[int]) -> list[tuple[int, int]]:
        """Of the next instruction of `queue`: how many each other queue must retire first, beyond what is `known`."""
        needs = list(known)
        for memory, writes, access in self._of(instruction, known[queue] + 1):
            for (other, wrote), log in self._logs[memory].items():
                for earlier in reversed(log) if other != queue and (writes or wrote) else ():
                    if earlier.count_in_queue <= needs[other]:
                        break
                    if earlier.start < access.end and access.start < earlier.end and self._meet(earlier, access):
                        needs[other] = earlier.count_in_queue
            self._logs[memory][queue, writes].append(access)
        return [(other, count) for other, count in enumerate(needs) if count > known[other]]

    def _of(self, instruction: Instruction, count: int) -> Iterator[tuple[int | None, bool, _Access]]:
        for role, region in instruction.regions.items():
            (start, end), in_dram = region.extent, instruction.opcode.in_dram(role)
            if end > (self._constant_bytes if in_dram else start):
                gaps = region if region.nbytes != end - start else None
                yield None if in_dram else instruction.core, role == "y", _Access(count, start, end, gaps)

    def _meet(self, *accesses: _Access) -> bool:
        if not any(each.region for each in accesses):
            return True
        space = self._addresses
        one, other = (a.region.of(space) if a.region else space[a.start : a.end] for a in accesses)
        return np.shares_memory(one, other)
