"""The native toolchain: code for npumake's own instruction set, which its simulator runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache

from npumake.config.schemes import Scheme, schemes_for
from npumake.config.target import NativeTarget, Target
from npumake.graph.entry_points import KvCache
from npumake.graph.mblt import Reason
from npumake.lowering.constraints import NpuLimits
from npumake.lowering.registry import Fusion
from npumake.quantize.cycles import Throughput
from npumake.quantize.quantizer import Quantized
from npumake.quantize.spending import CycleModel
from npumake.toolchains.interface import CachedRunners, Runner, Toolchain
from npumake.toolchains.native.codegen.dram import Layout, lay_out_constants
from npumake.toolchains.native.codegen.generate import cycles_on_one_core, generate
from npumake.toolchains.native.encode import SegmentProgram, segment_programs
from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.sim.timing import Estimate, estimate
from npumake.toolchains.native.stored_weights import Block, block_of

USUAL_UTILIZATION = 0.25


@dataclass(frozen=True)
class NativeJob:
    bodies: Mapping[str, Quantized]
    """By the entry point that is to be compiled. They share their weights, as a prefill and a decode do."""
    scheme: str


@dataclass(frozen=True)
class TimedBinary:
    binary: Binary
    estimate: Estimate


@dataclass(frozen=True)
class NativeCode:
    """The code of one NPU segment."""

    programs: Mapping[str, Sequence[TimedBinary]]
    """By scheme, one for each of the job's bodies. All have the same constants."""
    weights: Mapping[str, list[Block]]
    """Where each node's integer weights lie among those constants, by the node's name."""


class NativeToolchain(Toolchain[NativeJob, list[NativeCode]]):
    def limits(self, target: Target) -> NpuLimits:
        return limits_of(target)

    def fusion_rejections(self, fusion: Fusion, target: Target) -> list[Reason]:
        checked = (each.check(fusion.nodes[-1], limits_of(target)) for each in fusion.constraints)
        return [reason for reason in checked if reason]

    def speedup(self, target: Target) -> float:
        machine = NativeTarget.of(target)
        peak = machine.array_rows * machine.array_columns * machine.clock_mhz / 1000
        return max(peak * USUAL_UTILIZATION / machine.host_gmacs_per_s, 1)

    def cycle_model(self, target: Target) -> CycleModel:
        machine = NativeTarget.of(target)
        core = Throughput(machine.array_rows, machine.array_columns, machine.vector_lanes, machine.dram_bytes_per_cycle)
        return CycleModel(core, _cycles_on_one_core)

    def emit(self, job: NativeJob) -> list[NativeCode]:
        programs = (segment_programs(body, name) for name, body in job.bodies.items())
        return [_segment_code(job, parts) for parts in zip(*programs, strict=True)]

    def runner(self, program: Binary, target: Target, threads: int) -> Runner:
        from npumake.toolchains.native.runner import SimulatorRunner

        return SimulatorRunner(program, NativeTarget.of(target), threads)

    def cached_runners(self, programs: Sequence[Binary], cache: KvCache, target: Target, threads: int) -> CachedRunners:
        from npumake.toolchains.native.runner import sharing_cache

        return sharing_cache(programs, cache, NativeTarget.of(target), threads)


@cache
def limits_of(target: Target) -> NpuLimits:
    return NpuLimits(**{each.name: getattr(NativeTarget.of(target), each.name) for each in fields(NpuLimits)})


def _segment_code(job: NativeJob, parts: Sequence[SegmentProgram]) -> NativeCode:
    """`parts` has the same segment of each of the job's bodies."""
    first, weights = next(iter(job.bodies.values())), defaultdict(list)
    constants, target = lay_out_constants(*(part.program for part in parts)), NativeTarget.of(first.mblt.target)
    for layer, primitive in zip(parts[0].layers, parts[0].program.primitives, strict=True):
        if layer.kernel.filters:
            region, bits = constants.region(primitive.operands["w"]), first.plan.precision.weight_bits[layer]
            weights[layer.node].append(block_of(layer.kernel, region, bits))
    schemes = schemes_for(job.scheme, target)
    return NativeCode({s.name: [_generated(p, constants, target, s) for p in parts] for s in schemes}, dict(weights))


def _generated(part: SegmentProgram, constants: Layout, target: NativeTarget, scheme: Scheme) -> TimedBinary:
    binary = generate(part.program, constants, target, scheme.cores)
    return TimedBinary(binary, estimate(binary, decode(binary.code), target, scheme, part.macs))


def _cycles_on_one_core(body: Quantized) -> int:
    target = NativeTarget.of(body.mblt.target)
    return sum(cycles_on_one_core(part.program, target) for part in segment_programs(body, sizes_only=True))


TOOLCHAIN = NativeToolchain()
