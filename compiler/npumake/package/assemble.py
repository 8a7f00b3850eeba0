"""Has the target's toolchain generate the NPU's code, and joins that and the CPU segments into a package."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from npumake.config.figures import FigureSource, sources_of
from npumake.config.schemes import SCHEMES
from npumake.config.settings import Settings
from npumake.graph.entry_points import MAIN
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt
from npumake.package.annotation import Annotation
from npumake.package.contents import EntryPoint, Figures, Package
from npumake.package.language_head import language_head
from npumake.package.outline import entry_point_of, package_of
from npumake.package.segments import NpuSegment
from npumake.partition.host_time import host_latency_ms
from npumake.partition.steps import placed_steps
from npumake.partition.workload import Workload, workload
from npumake.quantize.calibrate.statistics import Statistics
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
        annotation = None if index else Annotation.of(quantized_segment(body), code.weights)
        entry_points[name] = native_entry_point(body.mblt, code, index, annotation, first.statistics)
    return package_of(mblt, entry_points, pixels, settings, provenance)


def native_entry_point(
    mblt: Mblt, code: NativeCode, index: int, annotation: Annotation | None, statistics: Statistics
) -> EntryPoint:
    """The entry point whose body is the one at `index` in the job that gave `code`."""
    programs, counted = (
        {scheme: each[index] for scheme, each in code.programs.items()},
        workload(mblt.graph, statistics.work),
    )
    segment = NpuSegment({scheme: each.binary for scheme, each in programs.items()}, annotation)
    return entry_point_of(mblt, segment, {s: _figures(mblt, counted, each.estimate, s) for s, each in programs.items()})


def _figures(mblt: Mblt, counted: Workload, timing: Estimate, scheme: str) -> Figures:
    host_ms = host_latency_ms(mblt, counted)
    latency_ms = None if host_ms is None else timing.npu_latency_ms + SCHEMES[scheme].batch * host_ms
    return Figures(
        macs=counted.macs(mblt.graph.nodes),
        npu_mac_share=counted.npu_mac_share(mblt),
        latency_ms=latency_ms,
        sources=sources_of(asdict(timing) | {"latency_ms": latency_ms}, FigureSource.MODEL),
        unknown_reason=counted.unknown_reason,
        **asdict(timing),
    )
