"""An MXQ's summary, as data, and its instructions."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from npumake.config.preprocessing import PreprocessingStep, steps_to_data
from npumake.config.schemes import SCHEMES
from npumake.graph.entry_points import DECODE, PREFILL, DeclaredState
from npumake.graph.interface import TensorType
from npumake.graph.mblt import LayerAccount
from npumake.package.contents import Figures, Package
from npumake.toolchains.native.isa.binary import Port
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.disassemble import disassemble


@dataclass(frozen=True)
class SchemeSummary:
    cores: int
    batch: int
    cycles: int | None
    roofline_cycles: int | None
    latency_ms: float | None
    npu_latency_ms: float | None
    dram_traffic_bytes: int | None
    prefill_tokens_per_second: float | None
    decode_tokens_per_second: float | None
    """Both are for each text of a batch, and None unless this is a language model whose latency is known."""


@dataclass(frozen=True)
class StepSummary:
    entry_point: str
    tokens: int
    slots: int
    """How much of the cache it reads."""
    tokens_per_second: float | None


@dataclass(frozen=True)
class LanguageSummary:
    cache_length: int
    cache_bytes: int
    prefill_chunk: int
    has_chat_template: bool
    prefill_tokens_per_second: float | None
    decode_tokens_per_second: float | None
    """Both are for a full cache."""
    steps: list[StepSummary]


@dataclass(frozen=True)
class PortSummary:
    name: str
    shape: list[int]
    bits: int


@dataclass(frozen=True)
class AssumedHost:
    host_gmacs_per_s: float
    host_gb_per_s: float


@dataclass(frozen=True)
class PackageSummary:
    """What `npumake inspect` shows. Figures, ports and sizes are those of the first entry point's segments."""

    target: str
    scheme: str
    cpu_offload: bool
    figures: Figures
    assumed_host: AssumedHost | None
    schemes: Mapping[str, SchemeSummary]
    language: LanguageSummary | None
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]
    fixed_inputs: Mapping[str, Any]
    uint8_inputs: list[str]
    segments: list[str]
    entry_points: Mapping[str, list[str]]
    """By name, the names of its segments."""
    state: Sequence[DeclaredState]
    plugins: Mapping[str, list[str]]
    body_inputs: list[PortSummary]
    body_outputs: list[PortSummary]
    instructions: Mapping[str, int]
    weights: Mapping[int, int]
    """Their count, by their width in bits."""
    code_bytes: int
    constant_bytes: int
    dram_bytes: int
    preprocessing: list[PreprocessingStep]
    provenance: Mapping[str, Any]
    layers: Mapping[str, LayerAccount]
    deploy: Mapping[str, int]
    """These two are for a real chip: the vendor's account of each layer, and the size of each deployed file."""
    is_measurable: bool
    """Whether a build measures its latency."""

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"format": "mxq", **fields.pop("figures"), **fields, "preprocessing": steps_to_data(self.preprocessing)}


def describe_package(package: Package) -> PackageSummary:
    binaries, target, weights = package.binaries, package.target, Counter[int]()
    for annotation in filter(None, (segment.annotation for segment in package.entry_point.npu_segments)):
        for each in annotation.weights.values():
            weights[each.blocks[0].bits] += math.prod(each.shape)
    inputs, outputs = package.interface
    assumes_host = package.estimates_host and package.figures.npu_latency_ms is not None
    return PackageSummary(
        target=target.name,
        scheme=package.scheme,
        cpu_offload=package.cpu_offload,
        figures=package.figures,
        assumed_host=AssumedHost(target.host_gmacs_per_s, target.host_gb_per_s) if assumes_host else None,
        schemes={name: _scheme(package.under(name)) for name in package.schemes},
        language=_language(package),
        inputs=list(inputs),
        outputs=list(outputs),
        fixed_inputs=package.fixed_inputs,
        uint8_inputs=list(package.pixel_inputs),
        segments=package.entry_point.segment_names,
        entry_points={name: entry.segment_names for name, entry in package.entry_points.items()},
        state=list(package.state),
        plugins=package.plugins,
        body_inputs=[_port(port) for each in binaries for port in each.inputs],
        body_outputs=[_port(port) for each in binaries for port in each.outputs],
        instructions=dict(Counter(i.opcode.name for each in binaries for i in decode(each.code)).most_common()),
        weights=dict(sorted(weights.items())),
        code_bytes=sum(len(each.code) for each in binaries),
        constant_bytes=sum(len(each.constants) for each in binaries),
        dram_bytes=sum(each.dram_bytes for each in binaries),
        preprocessing=package.preprocessing,
        provenance=package.provenance,
        layers=package.accounts,
        deploy={name: len(data) for name, data in sorted(package.deployed_files.items())},
        is_measurable=target.is_this_machine,
    )


def disassembly(package: Package) -> Iterator[str]:
    """The instructions of every native program. Where there are several, a comment names each."""
    for name, entry in package.entry_points.items():
        if len(package.entry_points) > 1:
            yield f"; {name}"
        for number, binary in enumerate(binaries := entry.binaries(package.scheme), 1):
            if len(binaries) > 1:
                yield f"; NPU segment {number}"
            yield from disassemble(binary)


def _port(port: Port) -> PortSummary:
    return PortSummary(port.name, list(port.region.shape), port.region.bits)


def _scheme(package: Package) -> SchemeSummary:
    scheme, figures = SCHEMES[package.scheme], package.figures
    timing = figures.cycles, figures.roofline_cycles, figures.latency_ms, figures.npu_latency_ms
    rates = _tokens_per_second(package, PREFILL), _tokens_per_second(package, DECODE)
    return SchemeSummary(scheme.cores * scheme.batch, scheme.batch, *timing, figures.dram_traffic_bytes, *rates)


def _language(package: Package) -> LanguageSummary | None:
    if not (cache := package.kv_cache):
        return None
    prefill = package.entry_points[PREFILL]
    ports = (port for each in prefill.binaries(package.scheme) for port in each.inputs)
    size = sum(math.prod(p.region.shape) * p.bits // 8 for p in ports if p.name in (*cache.inputs, *cache.encoded))
    rates = _tokens_per_second(package, PREFILL), _tokens_per_second(package, DECODE)
    steps = [
        StepSummary(name, s.tokens, s.span, _tokens_per_second(package, name)) for name, s in package.steps.items()
    ]
    chats = package.language is not None and package.language.chat_template is not None
    return LanguageSummary(cache.length, size, prefill.tokens, chats, *rates, steps)


def _tokens_per_second(package: Package, entry_point: str) -> float | None:
    if not package.kv_cache:
        return None
    entry = package.entry_points[entry_point]
    latency_ms = entry.figures[package.scheme].latency_ms
    return latency_ms and 1000 * entry.tokens / latency_ms
