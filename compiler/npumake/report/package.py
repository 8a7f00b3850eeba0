"""An MXQ's summary, as data and in the terminal."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from npumake.config.preprocessing import PreprocessingStep, steps_to_data
from npumake.config.schemes import SCHEMES
from npumake.graph.entry_points import DECODE, PREFILL, DeclaredState, Feedback
from npumake.graph.interface import TensorType
from npumake.package.contents import Figures, Package
from npumake.report.console import count_text, latency_text, print_line, shape_text, share_text, size_text
from npumake.toolchains.native.isa.binary import Port
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.disassemble import disassemble


@dataclass(frozen=True)
class SchemeSummary:
    cores: int
    batch: int
    cycles: int
    roofline_cycles: int
    latency_ms: float | None
    npu_latency_ms: float
    dram_traffic_bytes: int
    prefill_tokens_per_second: float | None
    decode_tokens_per_second: float | None
    """Both are for each text of a batch, and None unless this is a language model whose latency is known."""


@dataclass(frozen=True)
class LanguageSummary:
    cache_length: int
    cache_bytes: int
    prefill_chunk: int
    has_chat_template: bool
    prefill_tokens_per_second: float | None
    decode_tokens_per_second: float | None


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

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"format": "mxq", **fields.pop("figures"), **fields, "preprocessing": steps_to_data(self.preprocessing)}


def describe_package(package: Package) -> PackageSummary:
    binaries, target, weights = package.binaries, package.target, Counter[int]()
    for annotation in filter(None, (segment.annotation for segment in package.entry_point.npu_segments)):
        for each in annotation.weights.values():
            weights[each.blocks[0].bits] += math.prod(each.shape)
    inputs, outputs = package.interface
    return PackageSummary(
        target=target.name,
        scheme=package.scheme,
        cpu_offload=package.cpu_offload,
        figures=package.figures,
        assumed_host=AssumedHost(target.host_gmacs_per_s, target.host_gb_per_s) if package.estimates_host else None,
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
    if not ((text := package.language) and (cache := package.kv_cache)):
        return None
    regions = [port.region for each in package.binaries for port in each.inputs if port.name in cache.inputs]
    size = sum(math.prod(region.shape) * region.bits // 8 for region in regions)
    rates = _tokens_per_second(package, PREFILL), _tokens_per_second(package, DECODE)
    return LanguageSummary(cache.length, size, package.entry_point.tokens, text.chat_template is not None, *rates)


def _tokens_per_second(package: Package, entry_point: str) -> float | None:
    if not package.language:
        return None
    entry = package.entry_points[entry_point]
    latency_ms = entry.figures[package.scheme].latency_ms
    return latency_ms and 1000 * entry.tokens / latency_ms


def _language_rows(summary: PackageSummary) -> Iterator[tuple[str, str]]:
    if not (language := summary.language):
        return
    for scheme, each in summary.schemes.items():
        prefill, decoding = each.prefill_tokens_per_second, each.decode_tokens_per_second
        if prefill is None or decoding is None:
            yield "tokens/s", f"{scheme}: unknown"
            continue
        batch = f", for each of {each.batch} texts" if each.batch > 1 else ""
        yield "tokens/s", f"{scheme}: an estimated {prefill:,.0f} to prefill and {decoding:,.0f} to decode{batch}"
    cache = f"{language.cache_length:,} tokens in {size_text(language.cache_bytes)}"
    yield "KV cache", f"{cache}; the prefill takes {language.prefill_chunk} at a time"
    yield "tokenizer", f"with{'' if language.has_chat_template else 'out'} a chat template"


def _host_rows(summary: PackageSummary) -> Iterator[tuple[str, str]]:
    if summary.figures.unknown_reason:
        yield "why unknown", summary.figures.unknown_reason
    elif (host := summary.assumed_host) and summary.figures.latency_ms != summary.figures.npu_latency_ms:
        yield "host", f"assumed to do {host.host_gmacs_per_s:g} GMAC/s and move {host.host_gb_per_s:g} GB/s"


def _estimate(scheme: str, timing: SchemeSummary) -> str:
    batch = f", for {timing.batch} inputs" if timing.batch > 1 else ""
    roofline = f"the roofline is {timing.roofline_cycles:,}"
    latency = latency_text(timing.latency_ms, timing.npu_latency_ms)
    return f"{scheme}{batch}: {latency}; {timing.cycles:,} cycles, and {roofline}"


def print_package(summary: PackageSummary, title: str) -> None:
    offload = "" if summary.cpu_offload else "; offload is off, so the application does the rest"
    npu, int8 = share_text(summary.figures.npu_mac_share), share_text(summary.figures.int8_mac_share)
    code, constants, dram = map(size_text, (summary.code_bytes, summary.constant_bytes, summary.dram_bytes))
    made, samples = summary.provenance, summary.provenance["calibration"]["samples"]
    calibration = f"{samples} samples, whose prepared tensors have the SHA-256 {made['calibration'].get('sha256')}"
    rows = [
        *(
            ("segments", (f"{name}: " if len(summary.entry_points) > 1 else "") + ", ".join(segments) + offload)
            for name, segments in summary.entry_points.items()
        ),
        *(
            (side, f"{t.name}  {t.dtype} {shape_text(t.shape)}")
            for side, tensors in (("input", summary.inputs), ("output", summary.outputs))
            for t in tensors
        ),
        *(("state", f"{s.input}, fed from {s.output}") for s in summary.state if isinstance(s, Feedback)),
        *(("also as uint8", f"{name}, as pixels that the package normalizes") for name in summary.uint8_inputs),
        *(("fixed input", f"{name} = {value}") for name, value in summary.fixed_inputs.items()),
        *(("needs plugin", f"{name}, for {', '.join(operators)}") for name, operators in summary.plugins.items()),
        ("MACs", f"{count_text(summary.figures.macs)}: {npu} on the NPU, and {int8} of those at 8×8 bits"),
        *(("est. prefill" if summary.language else "estimate", _estimate(*each)) for each in summary.schemes.items()),
        *_host_rows(summary),
        *_language_rows(summary),
        ("memory", f"{code} of code, {constants} of constants, {dram} of DRAM in all"),
        ("instructions", ", ".join(f"{count:,} {name}" for name, count in summary.instructions.items()) or "none"),
        ("weights", ", ".join(f"{count:,} at {bits} bits" for bits, count in summary.weights.items()) or "none"),
        ("calibration", calibration if samples else "none: the model came quantized, and keeps its scales"),
        ("made by", f"npumake {made.get('npumake')}"),
    ]
    if summary.preprocessing:
        rows.append(("preprocessing", ", ".join(step["op"] for step in steps_to_data(summary.preprocessing))))
    if budget := made.get("budget"):
        measured = budget["measured"]
        drop = f" and a drop of {measured['accuracy_drop']:.2f}" if "accuracy_drop" in measured else ""
        met = (
            f"met in a trial, with {measured['min_sqnr_db']:.1f} dB{drop} on {measured['samples']} calibration samples"
        )
        rows.append(("budget", f"{met}; to pin the choice, see  npumake inspect --settings"))
    print_line(f"{title}: an MXQ for {summary.target}, scheme {', '.join(summary.schemes)}", "bold")
    for name, text in rows:
        print_line(f"  {name:13} {text}")
