"""From an integer program to checked instruction bytes."""

from collections.abc import Iterator
from functools import lru_cache

from npumake.config.target import NativeTarget
from npumake.errors import CompilerError, listing
from npumake.toolchains.native.codegen.bands import fused
from npumake.toolchains.native.codegen.dram import Layout, room_for_constants, with_activations
from npumake.toolchains.native.codegen.instructions import lower
from npumake.toolchains.native.codegen.rewrites import rewritten
from npumake.toolchains.native.codegen.sequencing import Sequenced, sequence
from npumake.toolchains.native.codegen.splitting import CorePart, Splitter
from npumake.toolchains.native.codegen.tiling import Tiler
from npumake.toolchains.native.isa.binary import Binary, Port
from npumake.toolchains.native.isa.codec import encode
from npumake.toolchains.native.program import Boundary, Program
from npumake.toolchains.native.sim.hazards import find_hazards
from npumake.toolchains.native.sim.timing import timeline

ROOM_AHEAD = (0.2, 0.4, 0.6, 0.8)
"""How much of SRAM the activations leave to early weights is known only afterwards, so each of these is tried."""
MANY_CORES = 4
"""More cores than this can lose more time on the DRAM channel than they save, so plans for this many are tried too."""


def generate(program: Program, constants: Layout, target: NativeTarget, cores: int = 1) -> Binary:
    program = rewritten(program, target)
    sequenced, dram = _quickest(program, constants, target, cores)
    code = sequenced.code
    binary = Binary(
        encode(instruction for _, instruction in code),
        dram.constants,
        dram.size,
        _ports(program.inputs, dram),
        _ports(program.outputs, dram),
        tuple((i, node) for i, (node, _) in enumerate(code) if i == 0 or node != code[i - 1][0]),
    )
    if hazards := find_hazards(binary, target):
        raise CompilerError(f"the generated code has hazards: {listing(map(str, hazards), most=3)}")
    return binary


def cycles_on_one_core(program: Program, target: NativeTarget) -> int:
    """The cycles of the code that `generate` would give, without encoding or checking it."""
    sequenced, _ = _quickest(rewritten(program, target), room_for_constants(program), target, 1)
    return _played_cycles(sequenced, target)


def _quickest(program: Program, constants: Layout, target: NativeTarget, cores: int) -> tuple[Sequenced, Layout]:
    tiler = _tiler_for(target)
    schedules = (_scheduled(program, parts, constants, tiler, target) for parts in _plans(program, target, cores))
    return min(schedules, key=lambda each: _cycles(each[0], target, cores))


@lru_cache(1)
def _tiler_for(target: NativeTarget) -> Tiler:
    """One tiler serves a target's programs, since segments, schemes and trials of bit widths share most tilings."""
    return Tiler(target)


def _cycles(sequenced: Sequenced, target: NativeTarget, cores: int) -> int:
    """The cycles of a schedule. Several cores may take the DRAM channel in another order than the one planned."""
    return sequenced.cycles if cores == 1 else _played_cycles(sequenced, target)


def _played_cycles(sequenced: Sequenced, target: NativeTarget) -> int:
    return max((span.end for span in timeline([each for _, each in sequenced.code], target).values()), default=0)


def _plans(program: Program, target: NativeTarget, cores: int) -> Iterator[list[CorePart]]:
    if cores == 1:
        yield [CorePart(primitive, 0, step) for step, primitive in enumerate(program.primitives)]
        yield from fused(program.primitives, target)
        return
    splitter, seen = Splitter(program.primitives, target, cores), set()
    for parts in map(splitter.parts, ROOM_AHEAD):
        if (signature := tuple((id(part.primitive), part.core) for part in parts)) not in seen:
            seen.add(signature)
            yield parts
    if cores > MANY_CORES:
        yield from _plans(program, target, MANY_CORES)


def _scheduled(
    program: Program, parts: list[CorePart], constants: Layout, tiler: Tiler, target: NativeTarget
) -> tuple[Sequenced, Layout]:
    inputs, outputs = ([port.view for port in ports] for ports in (program.inputs, program.outputs))
    tasks = lower(parts, outputs, tiler, target)
    moved = ([each.dram for each in (*task.loads, *task.stores)] for task in tasks)
    lasting = outputs + [port.view for port in program.inputs if port.is_kept]
    dram = with_activations(constants, [[view.buffer for view in views] for views in (inputs, *moved, lasting)])
    return sequence(tasks, dram, target), dram


def _ports(boundaries: tuple[Boundary, ...], dram: Layout) -> tuple[Port, ...]:
    return tuple(Port(each.name, dram.region(each.view), each.scale, each.zero_point) for each in boundaries)
