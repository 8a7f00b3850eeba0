"""Has the target's toolchain generate the NPU's code, and joins that and the CPU segments into a package."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import Any

from npumake.config.figures import FigureSource, sources_of
from npumake.config.schemes import SCHEMES
from npumake.config.settings import Settings
from npumake.graph.entry_points import MAIN
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt
from npumake.lowering.registry import macs_of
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
from npumake.toolchains.native.sim.timing import Estimate, one_after_another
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
    codes: list[NativeCode] = toolchain_of(mblt.target).emit(NativeJob([*bodies.values()], settings.scheme))
    entry_points = {}
    for index, (name, body) in enumerate(bodies.items()):
        segments = () if index else zip(body.mblt.bodies, codes, strict=True)
        annotations = [Annotation.of(quantized_segment(body, segment), code.weights) for segment, code in segments]
        entry_points[name] = native_entry_point(body.mblt, codes, index, annotations, first.statistics)
    return package_of(mblt, entry_points, pixels, settings, provenance)


def native_entry_point(
    mblt: Mblt, codes: Sequence[NativeCode], index: int, annotations: Sequence[Annotation], statistics: Statistics
) -> EntryPoint:
    """The entry point whose body is at `index` in the job that gave `codes`. It may have no annotations."""
    segments = [
        NpuSegment({scheme: each[index].binary for scheme, each in code.programs.items()}, annotation)
        for code, annotation in zip_longest(codes, annotations)
    ]
    counted, figures = workload(mblt.graph, statistics.work), {}
    macs = [sum(map(macs_of, body.nodes)) for body in mblt.bodies]
    for scheme in codes[0].programs:
        timing = one_after_another([code.programs[scheme][index].estimate for code in codes], macs)
        figures[scheme] = _figures(mblt, counted, timing, scheme)
    return entry_point_of(mblt, segments, figures)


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
