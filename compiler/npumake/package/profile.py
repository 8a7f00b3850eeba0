"""Where a package's estimated cycles go, by source layer and over time."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from npumake.config.schemes import SCHEMES
from npumake.config.target import NativeTarget
from npumake.package.contents import Package
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.table import Engine, Instruction
from npumake.toolchains.native.sim import costs
from npumake.toolchains.native.sim.timing import as_run, timeline

BOUND_SHARE = 0.7
"""What is busy for this share of a layer's cycles is its bottleneck."""


@dataclass(frozen=True)
class Event:
    layer: str
    instruction: Instruction
    start: int
    end: int
    dram_bytes: int


@dataclass(frozen=True)
class LayerProfile:
    name: str
    opcodes: list[str]
    cycles: int
    compute_cycles: int
    cores: int
    macs: int
    utilization: float
    dram_bytes: int
    bottleneck: str


@dataclass(frozen=True)
class Profile:
    """What `npumake profile` shows. The layers' cycles add up to the whole."""

    target: str
    scheme: str
    cycles: int
    roofline_cycles: int | None
    latency_ms: float | None
    npu_latency_ms: float
    unknown_reason: str | None
    utilization: float
    dram_bytes: int
    layers: list[LayerProfile]


def events_of(package: Package) -> list[Event]:
    """The instructions of the first entry point, in the order in which they end. Its NPU segments run back to back."""
    target, events = NativeTarget.of(package.target), list[Event]()
    for binary in package.binaries:
        code, labels = decode(binary.code), [(0, ""), *binary.labels]
        instructions, before = as_run(code, SCHEMES[package.scheme]), max((each.end for each in events), default=0)
        for index, (start, end) in timeline(instructions, target).items():
            each, layer = instructions[index], labels[bisect_right(labels, index % len(code), key=itemgetter(0)) - 1][1]
            computes = each.engine == Engine.COMPUTE
            moved = 0 if computes else costs.dram_bytes(costs.dram_region(each), target.dma_burst_bytes)
            events.append(Event(layer, each, before + start, before + end, moved))
    return sorted(events, key=lambda event: event.end)


def profile(package: Package, events: Sequence[Event]) -> Profile:
    """Attribute the cycles to layers. Layers overlap, so each cycle counts for the one whose result comes next."""
    scheme, target = SCHEMES[package.scheme], NativeTarget.of(package.target)
    peak = scheme.cores * scheme.batch * target.array_rows * target.array_columns
    transfers = [event for event in events if event.dram_bytes]
    edges = [0, *(time for event in transfers for time in (event.start, event.end))]
    busy = np.cumsum([0, *(cycles for event in transfers for cycles in (0, event.end - event.start))])
    own: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        own[event.layer].append(event)
    computing = {event.layer for event in events if event.instruction.engine == Engine.COMPUTE}
    cycles, channel, now = Counter[str](), defaultdict[str, float](float), 0
    for event in events:
        result = Engine.COMPUTE if event.layer in computing else Engine.STORE
        if event.instruction.engine == result or event is events[-1]:
            cycles[event.layer] += event.end - now
            channel[event.layer] += float(np.diff(np.interp([now, event.end], edges, busy))[0])
            now = event.end
    layers = [_layer(name, own[name], taken, channel[name], peak) for name, taken in cycles.items()]
    return Profile(
        target=target.name,
        scheme=scheme.name,
        cycles=now,
        roofline_cycles=package.figures.roofline_cycles,
        latency_ms=package.figures.latency_ms,
        npu_latency_ms=now / target.clock_mhz / 1000,
        unknown_reason=package.figures.unknown_reason,
        utilization=sum(layer.macs for layer in layers) / max(now * peak, 1),
        dram_bytes=sum(event.dram_bytes for event in transfers),
        layers=layers,
    )


def _layer(name: str, events: Sequence[Event], cycles: int, channel_cycles: float, peak: int) -> LayerProfile:
    computations = [event for event in events if event.instruction.engine == Engine.COMPUTE]
    by_core, by_opcode = Counter[int](), Counter[str]()
    for event in computations:
        by_core[event.instruction.core] += event.end - event.start
        by_opcode[event.instruction.opcode.name] += event.end - event.start
    opcodes, longest = [opcode for opcode, _ in by_opcode.most_common()], max(by_core.values(), default=0)
    if opcodes and longest >= BOUND_SHARE * cycles:
        bottleneck = "MAC array" if opcodes[0] in costs.ON_THE_ARRAY else "vector unit"
    else:
        bottleneck = "DRAM" if channel_cycles >= BOUND_SHARE * cycles else "waits"
    macs = sum(costs.macs(event.instruction) for event in computations)
    return LayerProfile(
        name=name,
        opcodes=opcodes,
        cycles=cycles,
        compute_cycles=longest,
        cores=len({event.instruction.core for event in events}),
        macs=macs,
        utilization=min(macs / max(cycles * peak, 1), 1.0),
        dram_bytes=sum(event.dram_bytes for event in events),
        bottleneck=bottleneck,
    )


def trace(events: Sequence[Event], clock_mhz: float) -> dict[str, Any]:
    """Write the events in the Trace Event format, which Perfetto opens. A core is a process, and an engine a thread."""
    entries: list[dict[str, Any]] = []
    for core in sorted({event.instruction.core for event in events}):
        entries.append({"ph": "M", "name": "process_name", "pid": core + 1, "args": {"name": f"core {core}"}})
        for engine in Engine:
            place = {"pid": core + 1, "tid": (core + 1) * 10 + engine}
            entries.append({"ph": "M", "name": "thread_name", **place, "args": {"name": engine.name.lower()}})
    for event in events:
        each = event.instruction
        # In whole nanoseconds, which is all that Perfetto keeps, so that neighbours never seem to overlap.
        start, end = (round(1000 * cycle / clock_mhz) for cycle in (event.start, event.end))
        figures = {"cycles": event.end - event.start, "macs": costs.macs(each), "dram_bytes": event.dram_bytes}
        place = {"pid": each.core + 1, "tid": (each.core + 1) * 10 + each.engine}
        timing = {"ts": start / 1000, "dur": (end - start) / 1000}
        entries.append({"ph": "X", "name": event.layer, "cat": each.opcode.name, **place, **timing, "args": figures})
    return {"traceEvents": entries, "displayTimeUnit": "ns"}
