"""The static hazard check. Running instructions one by one would hide a missing wait; this finds it."""

from dataclasses import dataclass

from npumake.config.target import Target
from npumake.isa.binary import Binary
from npumake.isa.codec import decode
from npumake.isa.table import Engine
from npumake.sim.dependencies import IllegalAccessError, Memories, Ordering


@dataclass(frozen=True)
class Hazard:
    index: int
    what: str

    def __str__(self) -> str:
        return f"instruction {self.index} {self.what}"


def find_hazards(binary: Binary, target: Target) -> list[Hazard]:
    """Races between engines, reads of unwritten memory, accesses out of bounds, and waits that never end."""
    instructions = decode(binary.code)
    memories, ordering = Memories(binary, instructions, target.sram_bytes), Ordering()
    hazards = []
    for index, instruction in enumerate(instructions):
        engine, name = instruction.engine, instruction.opcode.name
        if wait := instruction.wait:
            if wait.retired > ordering.issued(wait.on):
                hazards.append(Hazard(index, f"waits for a {wait.on.name} instruction that does not precede it"))
            else:
                ordering.wait(*wait)
            continue
        ordering.issue(engine)
        try:
            needs = memories.access(instruction, ordering.issued(engine))
        except IllegalAccessError as error:
            hazards.append(Hazard(index, f"({name}) {error}"))
            continue
        hazards += [
            Hazard(
                index,
                f"({name}) races with {other.name} instruction number {needs[other]}: a wait is missing",
            )
            for other in Engine
            if needs[other] > ordering.known[engine][other]
        ]
    try:
        memories.read_outputs()
    except IllegalAccessError as error:
        hazards.append(Hazard(len(instructions), f"(the end) leaves an output unfinished: the host {error}"))
    return hazards
