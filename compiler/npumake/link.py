"""Joins a compiled body and the CPU segments into a package."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from npumake.config.settings import Settings
from npumake.graph.interface import fixed_inputs
from npumake.graph.mblt import Kind, Mblt
from npumake.graph.model import Tensor
from npumake.graph.session import require_known_operators
from npumake.isa.binary import Binary
from npumake.isa.codec import decode
from npumake.ops.registry import mac_share, macs_of
from npumake.package.mxq import CpuSegment, Figures, Package, TensorType
from npumake.sim.timing import estimate


def link(mblt: Mblt, binary: Binary, settings: Settings, provenance: Mapping[str, Any]) -> Package:
    graph, whole = mblt.graph, mblt.cpu_offload
    timing = estimate(binary, decode(binary.code), mblt.target, sum(map(macs_of, mblt.body.nodes)))
    return Package(
        target=mblt.target,
        scheme=settings.scheme,
        cpu_offload=whole,
        inputs=_types(graph.inputs if whole else mblt.body.inputs),
        outputs=_types(graph.outputs if whole else mblt.body.outputs),
        fixed_inputs=fixed_inputs(graph),
        preprocessing=settings.preprocessing,
        head=cpu_segment(mblt, "cpu_head") if whole else None,
        body=binary,
        tail=cpu_segment(mblt, "cpu_tail") if whole else None,
        figures=Figures(macs=sum(map(macs_of, graph.nodes)), npu_mac_share=mac_share(mblt), **asdict(timing)),
        provenance=provenance,
    )


def cpu_segment(mblt: Mblt, kind: Kind) -> CpuSegment | None:
    for segment in mblt.segments:
        if segment.kind == kind:
            graph = mblt.graph.extract(segment.nodes, segment.inputs, segment.outputs)
            require_known_operators(graph)
            return CpuSegment(graph.proto.SerializeToString(), graph.weights)
    return None


def _types(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(t.name, None if t.dtype is None else t.dtype.name, None if t.dims is None else list(t.dims))
        for t in tensors
    )
