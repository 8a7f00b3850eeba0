"""Has the target's toolchain generate the NPU's code, and joins that and the CPU segments into a package."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import Any

from npumake.config.figures import FigureSource, sources_of
from npumake.config.schemes import SCHEMES
from npumake.config.settings import Settings
from npumake.graph.entry_points import ENCODE, MAIN, PREFILL
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt
from npumake.lowering.registry import macs_of
from npumake.package.annotation import Annotation
from npumake.package.contents import EntryPoint, Figures, Package
from npumake.package.embeddings import with_open_sizes, with_small_embeddings
from npumake.package.outline import entry_point_of, package_of
from npumake.package.segments import CpuSegment, NpuSegment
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
    mblt, pixels = quantized.mblt, quantized.statistics.pixels
    if (decoder := Decoder.of(mblt.graph.metadata)) is None:
        return package_of(mblt, _entry_points({MAIN: quantized}, settings), pixels, settings, provenance)
    placed = placed_steps(mblt, decoder, settings, toolchain_of(mblt.target))
    steps, entry_points = {name: quantized.on(step) for name, step in placed.items()}, dict[str, EntryPoint]()
    for bodies in [{ENCODE: steps[PREFILL]}, steps] if decoder.encoded else [steps]:
        entry_points |= _sharing_a_head(_entry_points(bodies, settings))
    package = package_of(placed[PREFILL], entry_points, pixels, settings, provenance)
    return replace(package, language=None if decoder.embeddings else decoder.text)


def _entry_points(bodies: Mapping[str, Quantized], settings: Settings) -> dict[str, EntryPoint]:
    """Compile the entry point of each name, from its quantized graph. They share weights, so one is annotated."""
    first = next(iter(bodies.values()))
    codes: list[NativeCode] = toolchain_of(first.mblt.target).emit(NativeJob(bodies, settings.scheme))
    entry_points = {}
    for index, (name, body) in enumerate(bodies.items()):
        segments = () if index else zip(body.mblt.bodies_of(name), codes, strict=True)
        annotations = [Annotation.of(quantized_segment(body, segment), code.weights) for segment, code in segments]
        entry_points[name] = native_entry_point(body.mblt.entered_at(name), codes, index, annotations, first.statistics)
    return entry_points


def _sharing_a_head(entry_points: Mapping[str, EntryPoint]) -> Mapping[str, EntryPoint]:
    """Give a language model's entry points one CPU head, if they start with one."""
    if not isinstance(first := next(iter(entry_points.values())).segments[0], CpuSegment):
        return entry_points
    head = with_open_sizes(with_small_embeddings(first))
    return {name: replace(each, segments=(head, *each.segments[1:])) for name, each in entry_points.items()}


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
