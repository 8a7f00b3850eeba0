"""Checks that a package's parts fit together. Its checksum shows only that the file is as it was written."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from npumake.config.target import NativeTarget
from npumake.graph.any_length import AnyLength
from npumake.graph.entry_points import DECODE, ENCODE, PREFILL, Feedback, KvCache
from npumake.graph.interface import TensorType
from npumake.graph.language import DECODER_STATES, LOGITS, Text
from npumake.graph.model import Graph
from npumake.package.annotation import Annotation
from npumake.package.contents import EntryPoint, Package
from npumake.package.segments import CpuSegment, NpuSegment, PackageSegment
from npumake.toolchains.device import ProgramFiles
from npumake.toolchains.native.isa.binary import Binary

MAX_PORT_ELEMENTS = 1 << 30
_FILE_NAME = re.compile(r"\w[\w.-]*")
"""Such a name cannot lead out of the folder to which the file is written."""

_Names = tuple[list[str], list[str]]
"""Those of a segment's inputs, and of its outputs."""


def faults(package: Package) -> Iterator[str]:
    """Describe each way in which the package contradicts itself. A malformed part may raise instead."""
    ports: dict[PackageSegment, _Names] = {}
    for segment in package.segments:
        if isinstance(segment, CpuSegment):
            yield from _graph_faults(graph := segment.graph())
            ports[segment] = [t.name for t in graph.inputs], [t.name for t in graph.outputs]
        else:
            yield from _npu_faults(segment, package)
            ports[segment] = _port_names(segment.programs[package.scheme])
    for entry in package.entry_points.values():
        yield from _dataflow_faults(entry, ports, package.kv_cache)
    shapes = {each.name: each.shape or [] for entry in package.entry_points.values() for each in entry.inputs}
    for name, pixels in package.pixel_inputs.items():
        if not {len(pixels.scale), len(pixels.zero)} <= {1, shapes[name][pixels.axis]}:
            yield f'the normalization of "{name}" is wrong'
    for state in package.state:
        yield from _feedback_faults(state, package) if isinstance(state, Feedback) else _cache_faults(state, package)
    if package.language or package.kv_cache:
        yield from _language_faults(package, package.language)
    if package.any_length:
        yield from _length_faults(package, package.any_length)
    if package.alphabet and (package.outputs[0].shape or [])[2:] != [len(package.alphabet.symbols)]:
        yield "its alphabet does not fit its output"


def _dataflow_faults(entry: EntryPoint, ports: dict[PackageSegment, _Names], cache: KvCache | None) -> Iterator[str]:
    for tensor in entry.inputs:
        np.dtype(tensor.dtype)
    known = {*(each.name for each in entry.inputs), *(cache.inputs if cache else ())}
    for reads, writes in (*(ports[each] for each in entry.segments), ([each.name for each in entry.outputs], [])):
        yield from (f'nothing computes "{name}"' for name in reads if name not in known)
        known.update(writes)


def _feedback_faults(state: Feedback, package: Package) -> Iterator[str]:
    inputs = [t for entry in package.entry_points.values() for t in entry.inputs if t.name == state.input]
    outputs = [t for entry in package.entry_points.values() for t in entry.outputs if t.name == state.output]
    if not (inputs and outputs) or any(replace(t, name=state.input) != inputs[0] for t in inputs + outputs):
        yield f'"{state.output}" cannot be fed back to "{state.input}"'


def _cache_faults(cache: KvCache, package: Package) -> Iterator[str]:
    """The programs that read a cached tensor run in one DRAM, so they must agree on its place and on the constants."""
    for scheme in package.schemes:
        binaries = [binary for entry in package.steps.values() for binary in entry.binaries(scheme)]
        for name in cache.inputs:
            places = {(port.region, each.constants) for each in binaries for port in each.inputs if port.name == name}
            if [region.shape[cache.axis] for region, _ in places] != [cache.length]:
                yield "its programs do not share one cache"


def _language_faults(package: Package, text: Text | None) -> Iterator[str]:
    cache, steps = package.kv_cache, package.steps
    if not (cache and next(iter(package.entry_points)) in (ENCODE, PREFILL) and {PREFILL, DECODE} <= steps.keys()):
        yield "it lacks a language model's prefill, decode or cache"
        return
    if (steps[PREFILL].span, steps[DECODE].span, steps[DECODE].tokens) != (cache.length, cache.length, 1):
        yield "its prefill or decode does not fit its cache"
    for entry in steps.values():
        logits = TensorType(LOGITS, "float32", [1, entry.tokens, package.vocabulary])
        fits = 0 < entry.tokens < entry.span <= cache.length and entry.tokens in (1, steps[PREFILL].tokens)
        if not (fits and package.vocabulary and entry.outputs[0] == logits):
            yield "its prefill or decode takes the wrong count of tokens"
    if text is None:
        if all(each.name != DECODER_STATES for each in steps[PREFILL].inputs):
            yield "it takes tokens, but lacks a tokenizer"
        return
    named = [*text.suppressed_ids, *text.suppressed_first_ids, *(each for choices in text.opening for each in choices)]
    if not all(0 <= each < package.vocabulary for each in named) or package.has_encoder != bool(text.opening):
        yield "its first or suppressed tokens are wrong"


def _length_faults(package: Package, lengths: AnyLength) -> Iterator[str]:
    shapes = {each.name: each.shape or [] for each in (*package.inputs, *package.outputs)}
    for name, axis in {lengths.mask: -1, **lengths.inputs, **lengths.outputs}.items():
        if shapes[name][axis] not in (lengths.length, None):
            yield f'"{name}" does not have its length'


def _npu_faults(segment: NpuSegment, package: Package) -> Iterator[str]:
    first, *_ = programs = [segment.programs[scheme] for scheme in package.schemes]
    for program in programs:
        if isinstance(program, Binary) != isinstance(package.target, NativeTarget):
            yield "a program is not for its target's toolchain"
        if isinstance(program, Binary):
            yield from _binary_faults(program)
        elif not all(_FILE_NAME.fullmatch(name) for name in program.files):
            yield "a deployed file's name is not a plain one"
        if _port_names(program) != _port_names(first) or _port_shapes(program) != _port_shapes(first):
            yield "its schemes have different inputs or outputs"
    if segment.first_nodes:
        segment.first_nodes.graph()
    if segment.annotation and isinstance(first, Binary):
        yield from _annotation_faults(segment.annotation, first)


def _port_names(program: Binary | ProgramFiles) -> _Names:
    if isinstance(program, ProgramFiles):
        return program.inputs, program.outputs
    return [port.name for port in program.inputs], [port.name for port in program.outputs]


def _port_shapes(program: Binary | ProgramFiles) -> list[tuple[int, ...]]:
    return [port.region.shape for port in program.inputs + program.outputs] if isinstance(program, Binary) else []


def _binary_faults(body: Binary) -> Iterator[str]:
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
