"""Has the target's toolchain generate the NPU's code, and joins that and the CPU segments into a package."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from npumake.config.schemes import SCHEMES
from npumake.config.settings import Settings
from npumake.graph.entry_points import MAIN, KvCache
from npumake.graph.interface import TensorType, fixed_inputs
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt
from npumake.graph.model import Tensor
from npumake.lowering.constraints import CONVERSIONS
from npumake.package.annotation import Annotation
from npumake.package.contents import EntryPoint, Figures, Package
from npumake.package.language_head import language_head
from npumake.package.segments import NpuSegment, with_cpu_segments
from npumake.partition.host_time import host_latency_ms
from npumake.partition.steps import placed_steps
from npumake.partition.workload import Workload, workload
from npumake.quantize.quantized_graph import quantized_segment
from npumake.quantize.quantizer import Quantized
from npumake.toolchains.native.sim.timing import Estimate
from npumake.toolchains.native.toolchain import NativeCode, NativeJob
from npumake.toolchains.registry import toolchain_of


def assemble(quantized: Quantized, settings: Settings, provenance: Mapping[str, Any]) -> Package:
    mblt = quantized.mblt
    if (decoder := Decoder.of(mblt.graph.metadata)) is None:
        return _package({MAIN: quantized}, settings, provenance)
    steps = placed_steps(mblt, decoder, settings, toolchain_of(mblt.target))
    package = _package({name: quantized.on(step) for name, step in steps.items()}, settings, provenance)
    head = language_head(package.cpu_segments[0])
    shared = {name: replace(each, segments=(head, *each.segments[1:])) for name, each in package.entry_points.items()}
    return replace(package, entry_points=shared, language=decoder.text, kept_on_cpu=mblt.kept_on_cpu)


def _package(bodies: Mapping[str, Quantized], settings: Settings, provenance: Mapping[str, Any]) -> Package:
    """`bodies` has each entry point's quantized graph. They share their weights, so only the first is annotated."""
    first = next(iter(bodies.values()))
    mblt, pixels = first.mblt, first.statistics.pixels
    code: NativeCode = toolchain_of(mblt.target).emit(NativeJob([*bodies.values()], settings.scheme))
    entry_points = {}
    for index, (name, body) in enumerate(bodies.items()):
        programs = {scheme: each[index] for scheme, each in code.programs.items()}
        annotation = None if index else Annotation.of(quantized_segment(body), code.weights)
        segment = NpuSegment({scheme: each.binary for scheme, each in programs.items()}, annotation)
        counted = workload(body.mblt.graph, first.statistics.work)
        figures = {scheme: _figures(body.mblt, counted, each.estimate, scheme) for scheme, each in programs.items()}
        entry_points[name] = _entry_point(body.mblt, segment, figures)
    inputs = [each.name for each in next(iter(entry_points.values())).inputs]
    return Package(
        target=mblt.target,
        schemes=tuple(code.programs),
        entry_points=entry_points,
        state=mblt.state,
        cpu_offload=mblt.cpu_offload,
        fixed_inputs=fixed_inputs(mblt.graph),
        preprocessing=settings.preprocessing,
        provenance=provenance,
        pixel_inputs={name: pixels[name] for name in inputs if name in pixels},
        kept_on_cpu=mblt.kept_on_cpu,
        lacks_cpu_head=not set(inputs) <= {tensor.name for tensor in mblt.graph.inputs},
    )


def _entry_point(mblt: Mblt, compiled: NpuSegment, figures: Mapping[str, Figures]) -> EntryPoint:
    # The host converts at the NPU's ports anyway, so integer inputs and outputs need no offload.
    if not (mblt.cpu_offload or all(node.op in CONVERSIONS for node in mblt.cpu_nodes)):
        return EntryPoint(_types(mblt.body.inputs), _types(mblt.body.outputs), (compiled,), figures)
    cached = {name for each in mblt.state if isinstance(each, KvCache) for name in each.inputs}
    inputs = [tensor for tensor in mblt.graph.inputs if tensor.name not in cached]
    return EntryPoint(_types(inputs), _types(mblt.graph.outputs), with_cpu_segments(mblt, [compiled]), figures)


def _figures(mblt: Mblt, counted: Workload, timing: Estimate, scheme: str) -> Figures:
    host_ms = host_latency_ms(mblt, counted)
    return Figures(
        macs=counted.macs(mblt.graph.nodes),
        npu_mac_share=counted.npu_mac_share(mblt),
        latency_ms=None if host_ms is None else timing.npu_latency_ms + SCHEMES[scheme].batch * host_ms,
        unknown_reason=counted.unknown_reason,
        **asdict(timing),
    )


def _types(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(t.name, None if t.dtype is None else t.dtype.name, None if t.dims is None else list(t.dims))
        for t in tensors
    )
