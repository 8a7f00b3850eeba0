"""From an integer program to checked instruction bytes."""

from collections.abc import Iterator
from dataclasses import replace

from npumake.codegen.dram import Layout
from npumake.codegen.schedule import schedule
from npumake.codegen.tiles import four_dimensional
from npumake.codegen.tiling import Tiler
from npumake.config.target import Target
from npumake.errors import CompilerError, listing
from npumake.isa.binary import Binary, Port
from npumake.isa.codec import encode
from npumake.isa.table import OPCODES, Engine, Instruction, Wait
from npumake.qir.program import Boundary, Program
from npumake.sim.dependencies import IllegalAccessError, Memories, Ordering
from npumake.sim.hazards import find_hazards


def generate(program: Program, dram: Layout, target: Target) -> Binary:
    tiler = Tiler(target)
    primitives = [part for primitive in program.primitives for part in four_dimensional(primitive)]
    work = [
        (primitive.node, instruction)
        for number, primitive in enumerate(primitives)
        for instruction in schedule(primitive, tiler.choose(primitive), dram, target.sram_bytes, number % 2 == 1)
    ]
    binary = Binary(b"", dram.constants, dram.size, _ports(program.inputs, dram), _ports(program.outputs, dram), ())
    try:
        code = list(_synchronized(work, Memories(binary, [each for _, each in work], target.sram_bytes)))
    except IllegalAccessError as error:
        raise CompilerError(f"the generated code {error}") from error
    labels = tuple((i, node) for i, (node, _) in enumerate(code) if i == 0 or node != code[i - 1][0])
    binary = replace(binary, code=encode(instruction for _, instruction in code), labels=labels)
    if hazards := find_hazards(binary, target):
        raise CompilerError(f"the generated code has hazards: {listing(map(str, hazards), most=3)}")
    return binary


def _ports(boundaries: tuple[Boundary, ...], dram: Layout) -> tuple[Port, ...]:
    return tuple(Port(each.name, dram.region(each.view), each.scale, each.zero_point) for each in boundaries)


def _synchronized(work: list[tuple[str, Instruction]], memories: Memories) -> Iterator[tuple[str, Instruction]]:
    """Adds a wait wherever the earlier ones do not already order two conflicting accesses."""
    ordering = Ordering()
    for node, instruction in work:
        engine = instruction.engine
        needs = memories.access(instruction, ordering.issued(engine) + 1)
        for other in sorted(Engine, key=lambda other: -ordering.implies(other, needs[other])):
            if needs[other] > ordering.known[engine][other]:
                ordering.wait(engine, other, needs[other])
                yield node, Instruction(OPCODES["WAIT"], wait=Wait(engine, other, needs[other]))
        ordering.issue(engine)
        yield node, instruction
