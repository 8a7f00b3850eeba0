"""The cycle estimate: three engines run their queues in parallel, and two of them share the DRAM channel."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from npumake.config.target import Target
from npumake.isa.binary import Binary
from npumake.isa.table import Engine, Instruction
from npumake.sim import costs


@dataclass(frozen=True)
class Estimate:
    cycles: int
    roofline_cycles: int
    """The larger of the MACs at one core's peak rate, and of constants, inputs and outputs moved once."""
    latency_ms: float
    dram_traffic_bytes: int
    int8_mac_share: float


def estimate(binary: Binary, instructions: Sequence[Instruction], target: Target, useful_macs: int) -> Estimate:
    cycles = max((end for _, end in timeline(instructions, target).values()), default=0)
    ports = sum(math.prod(p.region.shape) * p.region.bits // 8 for p in binary.inputs + binary.outputs)
    roofline = max(
        useful_macs / (target.array_rows * target.array_columns),
        (len(binary.constants) + ports) / target.dram_bytes_per_cycle,
    )
    transfers = [costs.dram_region(i) for i in instructions if not i.wait and i.engine != Engine.COMPUTE]
    work = [(n, i.regions["x"].bits == i.regions["w"].bits == 8) for i in instructions if (n := costs.macs(i))]
    return Estimate(
        cycles=cycles,
        roofline_cycles=math.ceil(roofline),
        latency_ms=cycles / target.clock_mhz / 1000,
        dram_traffic_bytes=sum(costs.dram_bytes(region, target.dma_burst_bytes) for region in transfers),
        int8_mac_share=sum(n for n, narrow in work if narrow) / sum(n for n, _ in work) if work else 1.0,
    )


def timeline(instructions: Sequence[Instruction], target: Target) -> dict[int, tuple[int, int]]:
    """The start and end cycle of every instruction but the waits, by its index."""
    queues = {engine: deque(i for i, each in enumerate(instructions) if each.engine == engine) for engine in Engine}
    free = dict.fromkeys(Engine, 0)
    retired: dict[Engine, list[int]] = {engine: [0] for engine in Engine}
    channel_free = 0
    spans: dict[int, tuple[int, int]] = {}
    while True:
        for engine, queue in queues.items():
            while queue and (wait := instructions[queue[0]].wait) and wait.retired < len(retired[wait.on]):
                free[engine] = max(free[engine], retired[wait.on][wait.retired] + target.sync_cycles)
                queue.popleft()
        ready = [engine for engine, queue in queues.items() if queue and not instructions[queue[0]].wait]
        if not ready:
            return spans
        engine = min(ready, key=free.__getitem__)  # The channel goes to whichever engine asks first.
        index = queues[engine].popleft()
        start = free[engine]
        if engine == Engine.COMPUTE:
            end = start + costs.compute_cycles(instructions[index], target)
        else:
            begin = max(start + target.dma_setup_cycles, channel_free)
            end = channel_free = begin + costs.transfer_cycles(costs.dram_region(instructions[index]), target)
        spans[index], free[engine] = (start, end), end
        retired[engine].append(end)
