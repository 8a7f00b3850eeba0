"""Which earlier instructions of other queues each instruction must follow, from the bytes that they touch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from npumake.numerics import Array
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
        if len(needs) > 1:
            needs = sorted(needs, key=lambda need: -sum(self._at_retirement[need[0]][need[1]]))
        waits = []
        for on, retired in needs:
            if retired > self.known[queue][on]:
                self.wait(queue, on, retired)
                waits.append((on, retired))
        return waits


_Access = tuple[int, int, int, Region]
"""An instruction's count in its queue, and the extent and region of one of its operands."""


class Accesses:
    """A log of each memory's reads and writes, by queue. Only what a queue has not yet waited for is searched."""

    def __init__(self, constant_bytes: int, largest_memory: int) -> None:
        self._constant_bytes, self._addresses = constant_bytes, np.empty(largest_memory, np.uint8)
        self._logs: dict[int | None, dict[tuple[int, bool], list[_Access]]] = defaultdict(lambda: defaultdict(list))

    def record(self, instruction: Instruction, queue: int, known: Sequence[int]) -> list[tuple[int, int]]:
        """Of the next instruction of `queue`: how many each other queue must retire first, beyond what is `known`."""
        needs, count, opcode = list(known), known[queue] + 1, instruction.opcode
        for role, region in instruction.regions.items():
            (start, end), in_dram, writes = region.extent, opcode.in_dram(role), role == "y"
            if end <= (self._constant_bytes if in_dram else start):
                continue
            logs = self._logs[None if in_dram else instruction.core]
            for (other, wrote), log in logs.items():
                if other != queue and (writes or wrote):
                    reached = needs[other]
                    for its_count, its_start, its_end, its_region in reversed(log):
                        if its_count <= reached:
                            break
                        if its_start < end and start < its_end and self._meet(its_region, region):
                            needs[other] = its_count
                            break
            logs[queue, writes].append((count, start, end, region))
        return [(other, count) for other, count in enumerate(needs) if count > known[other]]

    def _meet(self, one: Region, other: Region) -> bool:
        """Whether two regions share a byte, given that their extents overlap."""
        if one.is_solid and other.is_solid:
            return True
        return np.shares_memory(self._bytes_of(one), self._bytes_of(other))

    def _bytes_of(self, region: Region) -> Array:
        return self._addresses[slice(*region.extent)] if region.is_solid else region.of(self._addresses)
