"""The native toolchain: code for npumake's own instruction set, which its simulator runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial

from npumake.config.schemes import SCHEMES, Scheme, schemes_for
from npumake.config.target import NativeTarget, Target
from npumake.graph.entry_points import KvCache
from npumake.graph.mblt import Reason
from npumake.lowering.constraints import NpuLimits
from npumake.lowering.registry import Fusion, macs_of
from npumake.quantize.cycles import Throughput
from npumake.quantize.quantizer import Quantized
from npumake.quantize.spending import CycleModel
from npumake.toolchains.interface import CachedRunners, Runner, Toolchain
from npumake.toolchains.native.codegen.dram import Layout, lay_out_constants
from npumake.toolchains.native.codegen.generate import generate
from npumake.toolchains.native.encode import program_of
from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.program import Program
from npumake.toolchains.native.sim.timing import Estimate, estimate
from npumake.toolchains.native.stored_weights import Block, block_of


@dataclass(frozen=True)
class NativeJob:
    bodies: Sequence[Quantized]
    """They share their weights, as a language model's prefill and decode do."""
    scheme: str


@dataclass(frozen=True)
class TimedBinary:
    binary: Binary
    estimate: Estimate


@dataclass(frozen=True)
class NativeCode:
    programs: Mapping[str, Sequence[TimedBinary]]
    """By scheme, one for each of the job's bodies. All have the same constants."""
    weights: Mapping[str, list[Block]]
    """Where each node's integer weights lie among those constants, by the node's name."""


class NativeToolchain(Toolchain[NativeJob, NativeCode]):
    def limits(self, target: Target) -> NpuLimits:
        return limits_of(target)

    def fusion_rejections(self, fusion: Fusion, target: Target) -> list[Reason]:
        checked = (each.check(fusion.nodes[-1], limits_of(target)) for each in fusion.constraints)
        return [reason for reason in checked if reason]

    def cycle_model(self, target: Target) -> CycleModel:
        machine = NativeTarget.of(target)
        core = Throughput(machine.array_rows, machine.array_columns, machine.vector_lanes, machine.dram_bytes_per_cycle)
        return CycleModel(core, _cycles_on_one_core)

    def emit(self, job: NativeJob) -> NativeCode:
        first, programs = job.bodies[0], [program_of(body) for body in job.bodies]
        constants, weights = lay_out_constants(*programs), defaultdict(list)
        for layer, primitive in zip(first.network.layers, programs[0].primitives, strict=True):
            if layer.kernel.filters:
                region, bits = constants.region(primitive.operands["w"]), first.plan.precision.weight_bits[layer]
                weights[layer.node].append(block_of(layer.kernel, region, bits))
        timed = {
            scheme.name: list(map(partial(_generated, constants, scheme), job.bodies, programs))
            for scheme in schemes_for(job.scheme, first.mblt.target)
        }
        return NativeCode(timed, dict(weights))

    def runner(self, program: Binary, target: Target, threads: int) -> Runner:
        from npumake.toolchains.native.runner import SimulatorRunner  # It loads numba, which is slow to import.

        return SimulatorRunner(program, NativeTarget.of(target), threads)

    def cached_runners(self, programs: Sequence[Binary], cache: KvCache, target: Target, threads: int) -> CachedRunners:
        from npumake.toolchains.native.runner import sharing_cache

        return sharing_cache(programs, cache, NativeTarget.of(target), threads)


@cache
def limits_of(target: Target) -> NpuLimits:
    return NpuLimits(**{each.name: getattr(NativeTarget.of(target), each.name) for each in fields(NpuLimits)})


def _generated(constants: Layout, scheme: Scheme, body: Quantized, program: Program) -> TimedBinary:
    target, macs = NativeTarget.of(body.mblt.target), sum(map(macs_of, body.mblt.body.nodes))
    binary = generate(program, constants, target, scheme.cores)
    return TimedBinary(binary, estimate(binary, decode(binary.code), target, scheme, macs))


def _cycles_on_one_core(body: Quantized) -> int:
    program = program_of(body)
    return _generated(lay_out_constants(program), SCHEMES["single"], body, program).estimate.cycles


TOOLCHAIN = NativeToolchain()
