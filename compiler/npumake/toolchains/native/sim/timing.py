"""The cycle estimate: every engine runs its queue in parallel with the others, and all transfers share one channel."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from npumake.config.schemes import Scheme
from npumake.config.target import NativeTarget
from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.table import ENGINES, Engine, Instruction
from npumake.toolchains.native.sim import costs


@dataclass(frozen=True)
class Estimate:
    cycles: int
    roofline_cycles: int
    """The larger of the MACs at the cores' peak rate, and of constants, inputs and outputs moved once at DRAM's."""
    npu_latency_ms: float
    dram_traffic_bytes: int
    int8_mac_share: float
    sram_bytes: int
    """Up to the highest address that the code writes, summed over the cores."""


def one_after_another(estimates: Sequence[Estimate], macs: Sequence[int]) -> Estimate:
    """The estimate for segments that run in turn. `macs` has each one's."""
    shares = [each.int8_mac_share * count for each, count in zip(estimates, macs, strict=True)]
    return Estimate(
        cycles=sum(each.cycles for each in estimates),
        roofline_cycles=sum(each.roofline_cycles for each in estimates),
        npu_latency_ms=sum(each.npu_latency_ms for each in estimates),
        dram_traffic_bytes=sum(each.dram_traffic_bytes for each in estimates),
        int8_mac_share=sum(shares) / sum(macs) if len(estimates) > 1 else estimates[0].int8_mac_share,
        sram_bytes=max(each.sram_bytes for each in estimates),
    )


class Span(NamedTuple):
    """The cycles during which an instruction runs. A transfer starts when it gets the DRAM channel."""

    start: int
    end: int


def estimate(binary: Binary, code: Sequence[Instruction], target: NativeTarget, scheme: Scheme, macs: int) -> Estimate:
    """Estimates one run, which takes `scheme.batch` inputs. `macs` are those that one input needs."""
    instructions = as_run(code, scheme)
    cycles = max((span.end for span in timeline(instructions, target).values()), default=0)
    ports = sum(port.region.nbytes for port in binary.inputs + binary.outputs)
    roofline = max(
        macs / (scheme.cores * target.array_rows * target.array_columns),
        (len(binary.constants) + scheme.batch * ports) / target.peak_dram_bytes_per_cycle,
    )
    transfers = [costs.dram_region(i) for i in instructions if not i.wait and i.engine != Engine.COMPUTE]
    work = [(n, i.regions["x"].bits == i.regions["w"].bits == 8) for i in code if (n := costs.macs(i))]
    return Estimate(
        cycles=cycles,
        roofline_cycles=math.ceil(roofline),
        npu_latency_ms=cycles / target.clock_mhz / 1000,
        dram_traffic_bytes=sum(costs.dram_bytes(region, target.dma_burst_bytes) for region in transfers),
        int8_mac_share=sum(n for n, narrow in work if narrow) / sum(n for n, _ in work) if work else 1.0,
        sram_bytes=scheme.batch * _sram_bytes(code),
    )


def _sram_bytes(code: Sequence[Instruction]) -> int:
    tops = defaultdict[int, int](int)
    for each in code:
        if not (each.wait or each.opcode.in_dram("y")):
            tops[each.core] = max(tops[each.core], each.regions["y"].extent[1])
    return sum(tops.values())


def as_run(code: Sequence[Instruction], scheme: Scheme) -> list[Instruction]:
    """The instructions of a whole run. For a batch, each input's core runs the code, with DRAM of its own."""

    def moved(each: Instruction, core: int) -> Instruction:
        return replace(each, core=core, wait=each.wait and each.wait._replace(on=each.wait.on + core * ENGINES))

    return [*code, *(moved(each, core) for core in range(1, scheme.batch) for each in code)]


def timeline(instructions: Sequence[Instruction], target: NativeTarget) -> dict[int, Span]:
    """The span of every instruction but the waits, by its index. The channel goes to whichever engine asks first."""
    queues: dict[int, deque[int]] = defaultdict(deque)
    for index, instruction in enumerate(instructions):
        queues[instruction.queue].append(index)
    retired: dict[int, list[int]] = defaultdict(lambda: [0])
    stalled: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    free, channel_free, spans = [(0, queue) for queue in sorted(queues)], 0, dict[int, Span]()
    while free:
        now, queue = heapq.heappop(free)
        instruction = instructions[index := queues[queue][0]]
        if wait := instruction.wait:
            if wait.retired >= len(retired[wait.on]):
                stalled[wait.on, wait.retired].append((now, queue))
                continue
            fetched = now + costs.fetch_cycles(instruction.opcode, target)
            end = max(fetched, retired[wait.on][wait.retired] + costs.sync_cycles(queue, wait.on, target))
        else:
            if instruction.engine == Engine.COMPUTE:
                start, end = now, now + costs.compute_cycles(instruction, target)
            else:
                start = max(now + costs.setup_cycles(target), channel_free)
                end = channel_free = start + costs.transfer_cycles(costs.dram_region(instruction), target)
            spans[index] = Span(start, end)
            for each in stalled.pop((queue, len(retired[queue])), ()):
                heapq.heappush(free, each)
            retired[queue].append(end)
        queues[queue].popleft()
        if queues[queue]:
            heapq.heappush(free, (end, queue))
    return spans
