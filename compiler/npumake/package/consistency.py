"""Whether a package's parts fit together. A checksum shows only that a file is as it was written, by whoever."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from npumake.graph.language import PAST
from npumake.graph.model import Graph
from npumake.package.annotation import Annotation
from npumake.toolchains.native.isa.binary import Binary

if TYPE_CHECKING:
    from npumake.package.mxq import Language, Package, Schedule

MAX_PORT_ELEMENTS = 1 << 30


def faults(package: "Package") -> Iterator[str]:
    """May also raise whatever reading a nonsensical part raises."""
    body = package.body
    for each in package.schedules.values():
        yield from _body_faults(each.body)
        if _interface(each.body) != _interface(body):
            yield "its schemes have different inputs or outputs"
        if package.language:
            yield from _language_faults(package.language, each)
    yield from _annotation_faults(package.annotation, body)
    for tensor in package.inputs:
        np.dtype(tensor.dtype)
    shapes = {each.name: each.shape or [] for each in package.inputs}
    for name, pixels in package.pixel_inputs.items():
        if not {len(pixels.scale), len(pixels.zero)} <= {1, shapes[name][pixels.axis]}:
            yield f'the normalization of "{name}" is wrong'
    known = {*shapes, *(port.name for port in body.inputs if package.language and port.name.startswith(PAST))}
    for part in (package.head, body, package.tail):
        if isinstance(part, Binary):
            ports = [port.name for port in part.inputs], [port.name for port in part.outputs]
        elif part:
            yield from _graph_faults(graph := part.graph())
            ports = [t.name for t in graph.inputs], [t.name for t in graph.outputs]
        else:
            continue
        yield from (f'nothing computes "{name}"' for name in ports[0] if name not in known)
        known.update(ports[1])
    yield from (f'nothing computes "{each.name}"' for each in package.outputs if each.name not in known)


def _language_faults(language: "Language", schedule: "Schedule") -> Iterator[str]:
    if schedule.decode is None:
        yield "it has no decode program"
        return
    yield from _body_faults(schedule.decode.body)
    prefill, decode = (
        [(p.name, p.region) for p in each.body.inputs if p.name.startswith(PAST)]
        for each in (schedule, schedule.decode)
    )
    if prefill != decode or any(region.shape[2] != language.cache_length for _, region in prefill):
        yield "its programs do not share one cache"
    if language.prefill_chunk >= language.cache_length:
        yield "its prefill is longer than its cache"


def _interface(body: Binary) -> list[list[tuple[str, tuple[int, ...]]]]:
    return [[(port.name, port.region.shape) for port in ports] for ports in (body.inputs, body.outputs)]


def _body_faults(body: Binary) -> Iterator[str]:
    if len(body.constants) > body.dram_bytes:
        yield "its constants are larger than its DRAM"
    if not all(isinstance(index, int) and isinstance(node, str) for index, node in body.labels):
        yield "its instructions' labels are wrong"
    for port in (*body.inputs, *body.outputs):
        shape, (start, stop) = port.region.shape, port.region.extent
        if start < 0 or stop > body.dram_bytes or math.prod(shape) > MAX_PORT_ELEMENTS:
            yield f'"{port.name}" lies outside its DRAM'
        elif (
            np.broadcast_shapes(port.scale.shape, shape) != shape
            or not np.isfinite([port.scale, port.zero_point]).all()
        ):
            yield f'the scales of "{port.name}" are wrong'


def _annotation_faults(annotation: Annotation, body: Binary) -> Iterator[str]:
    yield from _graph_faults(graph := annotation.graph.graph())
    yield from (
        f'its body has no "{name}"' for name in (*annotation.tensors, *annotation.weights) if name not in graph.tensors
    )
    for name, weights in annotation.weights.items():
        for block in weights.blocks:
            block.region.of(np.frombuffer(body.constants, np.uint8))
        bits = {block.bits for block in weights.blocks}
        if not (bits and bits <= {4, 8, 16} and all(isinstance(size, int) for size in weights.shape)):
            yield f'the weights of "{name}" are wrong'


def _graph_faults(graph: Graph) -> Iterator[str]:
    read = [*graph.outputs, *(tensor for node in graph.nodes for tensor in node.operands)]
    loose = [t for t in read if not (t.is_constant or t in graph.producer or t in graph.inputs)]
    yield from (f'nothing computes "{tensor.name}"' for tensor in loose)
    names = [*graph.tensors, *(text for n in graph.nodes for text in (n.name, n.proto.op_type, n.proto.domain))]
    if not all(isinstance(name, str) for name in names):  # Protobuf gives bytes for what is not UTF-8.
        yield "a name is not text"
