"""The static hazard check. Running instructions one by one would hide a missing wait; this finds it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from npumake.config.target import NativeTarget
from npumake.numerics import Array
from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.table import ENGINES, Instruction, Region, queue_name
from npumake.toolchains.native.sim.dependencies import Accesses, Ordering


@dataclass(frozen=True)
class Hazard:
    index: int
    what: str

    def __str__(self) -> str:
        return f"instruction {self.index} {self.what}"


def find_hazards(binary: Binary, target: NativeTarget) -> list[Hazard]:
    """Races between engines or cores, reads of unwritten memory, accesses out of bounds, and waits that never end."""
    instructions, written, hazards = decode(binary.code), _Written(binary, target), list[Hazard]()
    cores = min(1 + max((each.core for each in instructions), default=0), target.cores)
    ordering = Ordering(queues := cores * ENGINES)
    accesses = Accesses(len(binary.constants), max(binary.dram_bytes, target.sram_bytes))
    for index, instruction in enumerate(instructions):
        queue, name = instruction.queue, instruction.opcode.name
        if queue >= queues:
            hazards.append(Hazard(index, f"is for core {instruction.core}, which {target.name} lacks"))
        elif wait := instruction.wait:
            if wait.on >= queues or wait.retired > ordering.issued(wait.on):
                hazards.append(
                    Hazard(index, f"waits for an instruction of {queue_name(wait.on)} that does not precede it")
                )
            else:
                ordering.wait(queue, wait.on, wait.retired)
        else:
            faults = list(written.faults(instruction)) or [
                f"races with instruction number {count} of {queue_name(other)}: a wait is missing"
                for other, count in accesses.record(instruction, queue, ordering.known[queue])
            ]
            hazards += [Hazard(index, f"({name}) {fault}") for fault in faults]
            ordering.issue(queue)
    unfinished = [port.name for port in binary.outputs if not _is_marked(port.region, written.dram)]
    return hazards + [
        Hazard(len(instructions), f'(the end) leaves the output "{name}" unfinished') for name in unfinished
    ]


class _Written:
    """Which bytes of each memory hold something. They are marked with all bits set."""

    def __init__(self, binary: Binary, target: NativeTarget) -> None:
        self.dram, self._constant_bytes = np.zeros(binary.dram_bytes, np.uint8), len(binary.constants)
        self._sram: dict[int, Array] = defaultdict(lambda: np.zeros(target.sram_bytes, np.uint8))
        for port in binary.inputs:
            port.region.of(self.dram)[...] = -1

    def faults(self, instruction: Instruction) -> Iterator[str]:
        for role, region in instruction.regions.items():
            (start, end), in_dram = region.extent, instruction.opcode.in_dram(role)
            name, marks = ("DRAM", self.dram) if in_dram else ("SRAM", self._sram[instruction.core])
            if start < 0 or end > len(marks):
                yield f"reaches {name} {start:#x} to {end:#x}, of {len(marks):#x} bytes"
            elif in_dram and start < self._constant_bytes:
                if role == "y" or end > self._constant_bytes:
                    yield f"writes the constants, or reads past their end, from {start:#x}"
            elif role == "y":
                region.of(marks)[...] = -1
            elif not _is_marked(region, marks):
                yield f"reads {name} that nothing has written, from {start:#x}"


def _is_marked(region: Region, marks: Array) -> bool:
    start, end = region.extent
    return bool(marks[start:end].all() or (region.of(marks) == -1).all())
