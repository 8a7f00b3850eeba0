"""A package's segments. They compare by identity, since entry points share one by holding the same object."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from npumake.graph.custom import providers
from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount, Mblt, Segment
from npumake.graph.model import Graph
from npumake.graph.session import require_known_operators
from npumake.package.annotation import Annotation
from npumake.package.stored_graph import StoredGraph
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.device import ProgramFiles
from npumake.toolchains.native.isa.binary import Binary


@dataclass(frozen=True, eq=False)
class CpuSegment(StoredGraph):
    """A part of the float model, which onnxruntime runs."""

    device: ClassVar = Device.CPU
    plugins: Mapping[str, str] = field(default_factory=dict)
    """By custom operator, the name of the plugin that ran it in the build. It is only ever shown, never loaded."""


@dataclass(frozen=True, eq=False)
class NpuSegment:
    """A compiled part of the model, which the runner of the target's toolchain runs."""

    device: ClassVar = Device.NPU
    programs: Mapping[str, Binary | ProgramFiles]
    """By scheme."""
    annotation: Annotation | None = None
    """Its quantized graph, without which it cannot be exported."""
    accounts: Mapping[str, LayerAccount] = field(default_factory=dict)
    """For a real chip: where and in what type each of its nodes runs, by the source's name."""
    input_grids: Mapping[str, Grid] = field(default_factory=dict)
    """For a real chip: how its inputs are rounded, by name. A native program's ports say that themselves."""
    first_nodes: StoredGraph | None = None
    """For a real chip: the source's nodes that read its inputs, without weights. They tell each input's layout."""

    @property
    def stored_graph(self) -> StoredGraph | None:
        return self.annotation.graph if self.annotation else self.first_nodes


PackageSegment = CpuSegment | NpuSegment


def with_cpu_segments(mblt: Mblt, compiled: Iterable[NpuSegment]) -> tuple[PackageSegment, ...]:
    """Every segment of the MBLT in order: those for the NPU from `compiled`, and those for the CPU from its graph."""
    remaining = iter(compiled)
    return tuple(next(remaining) if each.device == Device.NPU else _cpu_segment(mblt, each) for each in mblt.segments)


def graph_of(mblt: Mblt, segment: Segment) -> Graph:
    """A CPU segment as a model of its own, which onnxruntime can run."""
    require_known_operators(graph := mblt.graph.extract(segment.nodes, segment.inputs, segment.outputs))
    return graph


def _cpu_segment(mblt: Mblt, segment: Segment) -> CpuSegment:
    graph = graph_of(mblt, segment)
    return replace(CpuSegment.of(graph), plugins={name: each.plugin for name, each in providers(graph).items()})
