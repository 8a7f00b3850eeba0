"""An MXQ's summary in the terminal."""

from collections.abc import Iterator

from npumake.config.preprocessing import steps_to_data
from npumake.graph.entry_points import Feedback
from npumake.report.console import count_text, latency_text, print_line, shape_text, share_text, size_text
from npumake.report.device import device_rows
from npumake.report.package import PackageSummary, SchemeSummary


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
    for step in (each for each in language.steps if each.slots < language.cache_length and each.tokens_per_second):
        yield "tokens/s", f"{step.entry_point}, for a text of up to {step.slots:,}: {step.tokens_per_second:,.0f}"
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
    roofline = f"the roofline is {count_text(timing.roofline_cycles)}"
    latency = latency_text(timing.latency_ms, timing.npu_latency_ms)
    return f"{scheme}{batch}: {latency}; {count_text(timing.cycles)} cycles, and {roofline}"


def _native_rows(summary: PackageSummary) -> Iterator[tuple[str, str]]:
    code, constants, dram = map(size_text, (summary.code_bytes, summary.constant_bytes, summary.dram_bytes))
    sram = "" if summary.figures.sram_bytes is None else f"; {size_text(summary.figures.sram_bytes)} of SRAM"
    label = f"est. {next(iter(summary.entry_points))}" if summary.language else "estimate"
    yield from ((label, _estimate(*each)) for each in summary.schemes.items())
    yield from _host_rows(summary)
    yield from _language_rows(summary)
    yield "memory", f"{code} of code, {constants} of constants, {dram} of DRAM in all{sram}"
    yield "instructions", ", ".join(f"{count:,} {name}" for name, count in summary.instructions.items()) or "none"
    yield "weights", ", ".join(f"{count:,} at {bits} bits" for bits, count in summary.weights.items()) or "none"


def _device_rows(summary: PackageSummary) -> Iterator[tuple[str, str]]:
    yield from device_rows(summary.figures, summary.layers, summary.deploy, summary.is_measurable)
    yield from _host_rows(summary)


def print_package(summary: PackageSummary, title: str) -> None:
    offload = "" if summary.cpu_offload else "; offload is off, so the application does the rest"
    npu, int8 = share_text(summary.figures.npu_mac_share), share_text(summary.figures.int8_mac_share)
    made, samples = summary.provenance, summary.provenance["calibration"]["samples"]
    calibration = f"{samples} samples, whose prepared tensors have the SHA-256 {made['calibration'].get('sha256')}"
    tools = {"npumake": made.get("npumake"), **made.get("tools", {})}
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
        *(_device_rows if summary.deploy else _native_rows)(summary),
        ("calibration", calibration if samples else "none: the model came quantized, and keeps its scales"),
        ("made by", ", ".join(f"{name} {version}" for name, version in tools.items())),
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
