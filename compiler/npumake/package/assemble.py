"""Has the target's toolchain generate a quantized body's code, and joins that and the CPU segments into a package."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from npumake.config.schemes import SCHEMES
from npumake.config.settings import Settings
from npumake.graph.interface import TensorType, fixed_inputs
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt
from npumake.graph.model import Tensor
from npumake.lowering.constraints import CONVERSIONS
from npumake.package.annotation import Annotation
from npumake.package.language_head import language_head
from npumake.package.mxq import Figures, Language, Package, Schedule
from npumake.package.segment import cpu_segment
from npumake.partition.host_time import host_latency_ms
from npumake.partition.steps import cache_length, placed_steps
from npumake.partition.work import Workload, workload
from npumake.quantize.quantized_graph import quantized_segment
from npumake.quantize.quantizer import Quantized
from npumake.toolchains.native.toolchain import NativeCode, NativeJob, TimedBinary
from npumake.toolchains.registry import toolchain_of


def assemble(quantized: Quantized, settings: Settings, provenance: Mapping[str, Any]) -> Package:
    mblt = quantized.mblt
    if (decoder := Decoder.of(mblt.graph.metadata)) is None:
        return _package([quantized], settings, provenance)
    steps = placed_steps(mblt, decoder, settings, toolchain_of(mblt.target))
    package = _package([quantized.on(step) for step in steps], settings, provenance)
    assert package.head, "the embedding is looked up on the CPU"
    language = Language(decoder.text, cache_length(decoder, settings), steps[0].graph.inputs[0].shape[1])
    inputs = tuple(
        each for each, tensor in zip(package.inputs, steps[0].graph.inputs, strict=True) if not tensor.is_float
    )
    return replace(package, inputs=inputs, head=language_head(package.head), language=language)


def _package(steps: Sequence[Quantized], settings: Settings, provenance: Mapping[str, Any]) -> Package:
    """There is one step or, for a language model, the prefill and the decode."""
    quantized, mblt, graph = steps[0], steps[0].mblt, steps[0].mblt.graph
    code: NativeCode = toolchain_of(mblt.target).emit(NativeJob(steps, settings.scheme))
    # The host converts at the body's ports anyway, so integer inputs and outputs need no offload.
    whole = mblt.cpu_offload or all(node.op in CONVERSIONS for node in set(graph.nodes) - set(mblt.body.nodes))
    workloads, schedules = [workload(step.mblt.graph, quantized.statistics.work) for step in steps], {}
    for scheme, programs in code.programs.items():
        timed = zip(steps, workloads, programs, strict=True)
        first, *others = (_schedule(step.mblt, work, program, SCHEMES[scheme].batch) for step, work, program in timed)
        schedules[scheme] = replace(first, decode=others[0] if others else None)
    inputs, pixels = graph.inputs if whole else mblt.body.inputs, quantized.statistics.pixels
    left_out = {} if mblt.cpu_offload else {"lacks_cpu_head": not set(inputs) <= set(graph.inputs)}
    return Package(
        target=mblt.target,
        schedules=schedules,
        cpu_offload=mblt.cpu_offload,
        inputs=_types(inputs),
        outputs=_types(graph.outputs if whole else mblt.body.outputs),
        fixed_inputs=fixed_inputs(graph),
        preprocessing=settings.preprocessing,
        head=cpu_segment(mblt, "cpu_head") if whole else None,
        tail=cpu_segment(mblt, "cpu_tail") if whole else None,
        annotation=Annotation.of(quantized_segment(quantized), code.weights),
        provenance={**provenance, **left_out},
        pixel_inputs={each.name: pixels[each.name] for each in inputs if each.name in pixels},
    )


def _schedule(mblt: Mblt, counted: Workload, program: TimedBinary, batch: int) -> Schedule:
    timing, host_ms = program.estimate, host_latency_ms(mblt, counted)
    figures = Figures(
        macs=counted.macs(mblt.graph.nodes),
        npu_mac_share=counted.npu_mac_share(mblt),
        latency_ms=None if host_ms is None else timing.npu_latency_ms + batch * host_ms,
        unknown_reason=counted.unknown_reason,
        **asdict(timing),
    )
    return Schedule(program.binary, figures)


def _types(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(t.name, None if t.dtype is None else t.dtype.name, None if t.dims is None else list(t.dims))
        for t in tensors
    )
