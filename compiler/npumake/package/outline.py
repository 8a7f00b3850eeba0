"""What the packages of all toolchains take from the placed model: their interface, CPU segments and notes."""

from collections.abc import Mapping, Sequence
from typing import Any

from npumake.config.settings import Settings
from npumake.errors import warn
from npumake.graph.alphabet import Alphabet
from npumake.graph.any_length import AnyLength
from npumake.graph.entry_points import DeclaredState, Device, Feedback, KvCache
from npumake.graph.interface import TensorType, fixed_inputs
from npumake.graph.mblt import Mblt, Segment
from npumake.graph.model import Tensor
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.network.pixels import Pixels
from npumake.package.contents import EntryPoint, Figures, Package
from npumake.package.segments import NpuSegment, with_cpu_segments


def package_of(
    mblt: Mblt,
    entry_points: Mapping[str, EntryPoint],
    pixels: Mapping[str, Pixels],
    settings: Settings,
    provenance: Mapping[str, Any],
) -> Package:
    first = next(iter(entry_points.values()))
    inputs = [each.name for each in first.inputs]
    for lost in (each for each in mblt.state if isinstance(each, Feedback) and each not in packaged_state(mblt)):
        warn(
            f'"{lost.output}" reaches "{lost.input}" through a CPU part that the package is built without\n'
            "  feed it back in the application, or set  cpu_offload: true"
        )
    return Package(
        target=mblt.target,
        schemes=tuple(first.figures),
        entry_points=entry_points,
        state=packaged_state(mblt),
        cpu_offload=mblt.cpu_offload,
        fixed_inputs=fixed_inputs(mblt.graph),
        preprocessing=settings.preprocessing,
        provenance=provenance,
        pixel_inputs={name: pixels[name] for name in inputs if name in pixels},
        alphabet=Alphabet.of(mblt.graph.metadata) if _is_whole(mblt) else None,
        any_length=AnyLength.of(mblt.graph.metadata) if _is_whole(mblt) else None,
        kept_on_cpu=mblt.kept_on_cpu,
        lacks_cpu_head=lacks_cpu_head(mblt),
    )


def entry_point_of(mblt: Mblt, compiled: Sequence[NpuSegment], figures: Mapping[str, Figures]) -> EntryPoint:
    segments = with_cpu_segments(mblt, compiled) if _is_whole(mblt) else tuple(compiled)
    return EntryPoint(*interface_of(mblt), segments, figures)


def packaged_segments(mblt: Mblt) -> Sequence[Segment]:
    """The segments that a package holds. The others are left to the application."""
    return mblt.segments if _is_whole(mblt) else [mblt.body]


def interface_of(mblt: Mblt) -> tuple[tuple[TensorType, ...], tuple[TensorType, ...]]:
    """The package's inputs and outputs."""
    if not _is_whole(mblt):
        return _types(mblt.body.inputs), _types(mblt.body.outputs)
    cached = mblt.kv_cache.inputs if mblt.kv_cache else []
    return _types([tensor for tensor in mblt.graph.inputs if tensor.name not in cached]), _types(mblt.graph.outputs)


def packaged_state(mblt: Mblt) -> tuple[DeclaredState, ...]:
    """The state that the package carries. It cannot feed back a tensor that only the application's CPU part has."""
    inputs, outputs = ({tensor.name for tensor in each} for each in interface_of(mblt))
    return tuple(s for s in mblt.state if isinstance(s, KvCache) or (s.input in inputs and s.output in outputs))


def lacks_cpu_head(mblt: Mblt) -> bool:
    """Whether the package starts after a CPU head that is left to the application."""
    return not (_is_whole(mblt) or set(mblt.body.inputs) <= set(mblt.graph.inputs))


def _is_whole(mblt: Mblt) -> bool:
    """The host converts at the NPU's ports anyway, so integer inputs and outputs need no offload."""
    outside = (node for each in mblt.segments if each.device == Device.CPU for node in each.nodes)
    return mblt.cpu_offload or all(node.op in CONVERSIONS for node in outside)


def _types(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(t.name, None if t.dtype is None else t.dtype.name, None if t.dims is None else list(t.dims))
        for t in tensors
    )
