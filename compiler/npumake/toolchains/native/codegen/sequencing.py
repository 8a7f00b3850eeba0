"""Orders transfers on the one DRAM channel, and adds the waits.

The schedule is played through in time. Whenever the channel is free, it takes the most urgent transfer that can start,
so weights arrive far ahead while nothing else needs it.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from npumake.config.target import NativeTarget
from npumake.lowering.network.view import along
from npumake.toolchains.native.codegen.dram import Layout
from npumake.toolchains.native.codegen.instructions import Task, Transfer
from npumake.toolchains.native.isa.table import ENGINES, OPCODES, Engine, Instruction, Wait
from npumake.toolchains.native.sim import costs
from npumake.toolchains.native.sim.dependencies import Accesses, Ordering

PIECE_CYCLES = 3200
"""Weights load in pieces of this long, over the number of cores, since an urgent transfer has to wait for one."""

GAP_STEPS = 1
"""The channel idles while an engine sets up its next transfer, unless another's is due within so many more steps."""

_CONSTANTS = ENGINES
_STREAMS = ENGINES + 1
"""Each engine keeps its order, but that loads of constants may pass those of activations."""


@dataclass(eq=False)
class _Step:
    node: str
    instruction: Instruction
    stream: int
    urgency: float
    cycles: int
    after: list["_Step"] = field(default_factory=list)
    end: int | None = None
    count: int = 0
    """Its place in its engine's queue, from 1."""


@dataclass(frozen=True)
class Sequenced:
    code: list[tuple[str, Instruction]]
    """With each instruction's source node."""
    cycles: int


def sequence(tasks: Sequence[Task], dram: Layout, target: NativeTarget) -> Sequenced:
    cores = 1 + max((task.part.core for task in tasks), default=0)
    steps = [step for task in tasks for step in _steps(task, dram, target, PIECE_CYCLES // cores)]
    order = list(_played(_streams(steps, cores, dram, target), target, paced=cores > 1))
    ordering, code = Ordering(cores * ENGINES), []
    for step in order:
        instruction, queue = step.instruction, step.instruction.queue
        for on, retired in ordering.settle(queue, [(each.instruction.queue, each.count) for each in step.after]):
            wait = Instruction(OPCODES["WAIT"], wait=Wait(instruction.engine, on, retired), core=instruction.core)
            code.append((step.node, wait))
        ordering.issue(queue)
        step.count = ordering.issued(queue)
        code.append((step.node, instruction))
    return Sequenced(code, max((step.end or 0 for step in order), default=0))


def _steps(task: Task, dram: Layout, target: NativeTarget, piece_cycles: int) -> Iterator[_Step]:
    core, node = task.part.core, task.part.primitive.node

    def moving(name: str, transfer: Transfer, stream: int) -> _Step:
        far = dram.region(transfer.dram)
        regions = {"x": far, "y": transfer.sram} if name == "LOAD" else {"x": transfer.sram, "y": far}
        instruction = Instruction(OPCODES[name], regions, core=core)
        return _Step(node, instruction, core * _STREAMS + stream, task.progress, costs.transfer_cycles(far, target))

    for load in task.loads:
        if load.dram.buffer.data is None:
            yield moving("LOAD", load, Engine.LOAD)
            continue
        count = math.ceil(load.sram.nbytes / target.dram_bytes_per_cycle / piece_cycles)
        rows = math.ceil(load.dram.shape[0] / count)
        for start in range(0, load.dram.shape[0], rows):
            yield moving("LOAD", load[along(0, slice(start, start + rows), 4)] if count > 1 else load, _CONSTANTS)
    if task.computation:
        cycles = costs.compute_cycles(task.computation, target)
        yield _Step(node, task.computation, core * _STREAMS + Engine.COMPUTE, task.progress, cycles)
    yield from (moving("STORE", store, Engine.STORE) for store in task.stores)


def _streams(steps: Sequence[_Step], cores: int, dram: Layout, target: NativeTarget) -> list[list[_Step]]:
    """Sorts the instructions into streams, and finds which steps of other streams each must follow."""
    streams: list[list[_Step]] = [[] for _ in range(cores * _STREAMS)]
    ordering, accesses = Ordering(len(streams)), Accesses(len(dram.constants), max(dram.size, target.sram_bytes))
    for step in steps:
        needs = accesses.record(step.instruction, step.stream, ordering.known[step.stream])
        step.after = [streams[on][retired - 1] for on, retired in ordering.settle(step.stream, needs)]
        ordering.issue(step.stream)
        streams[step.stream].append(step)
    return streams


def _played(streams: list[list[_Step]], target: NativeTarget, paced: bool) -> Iterator[_Step]:
    """Gives every step its end. If `paced`, a transfer that is ready before its turn is made to wait for it."""
    waiting = [deque(stream) for stream in streams if stream]
    computing = [each for each in waiting if each[0].instruction.engine == Engine.COMPUTE]
    moving = [each for each in waiting if each[0].instruction.engine != Engine.COMPUTE]
    free, channel_free, last_two = dict[int, int](), 0, deque[_Step](maxlen=2)
    setup = costs.setup_cycles(target)

    def ready(stream: deque[_Step]) -> int | None:
        if not stream:
            return None
        time = free.get(queue := stream[0].instruction.queue, 0)
        for each in stream[0].after:
            if each.end is None:
                return None
            time = max(time, each.end + costs.sync_cycles(queue, each.instruction.queue, target))
        return time

    while any(waiting):
        for stream in computing:
            while (start := ready(stream)) is not None:
                step = stream.popleft()
                step.end = free[step.instruction.queue] = start + step.cycles
                yield step
        asked = [(time + setup, each) for each in moving if (time := ready(each)) is not None]
        if not asked:
            continue
        first = max(channel_free, min(time for time, _ in asked))
        soon = [each for each in asked if each[0] <= first + setup]
        time, stream = min(soon, key=lambda each: each[1][0].urgency + GAP_STEPS * (each[0] > first))
        step = stream.popleft()
        if paced and len(last_two) == last_two.maxlen and time < (last_two[0].end or 0):
            step.after.append(last_two[0])
        step.end = free[step.instruction.queue] = channel_free = max(time, channel_free) + step.cycles
        last_two.append(step)
        yield step
