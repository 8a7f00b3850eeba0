"""An MXQ's summary, as data and in the terminal."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from npumake.config.preprocessing import steps_to_data
from npumake.config.schemes import SCHEMES
from npumake.graph.language import PAST
from npumake.package.mxq import Figures, Package
from npumake.report.console import count_text, latency_text, print_line, shape_text, share_text, size_text
from npumake.toolchains.native.isa.codec import decode

_HOST = ("host_gmacs_per_s", "host_gb_per_s")


def describe_package(package: Package) -> dict[str, Any]:
    body = package.body
    parts = {"cpu_head": package.head, "npu_body": body, "cpu_tail": package.tail}
    ports = {
        side: [{"name": port.name, "shape": list(port.region.shape), "bits": port.region.bits} for port in each]
        for side, each in (("body_inputs", body.inputs), ("body_outputs", body.outputs))
    }
    weights: Counter[int] = Counter()
    for each in package.annotation.weights.values():
        weights[each.blocks[0].bits] += math.prod(each.shape)
    inputs, outputs = package.interface
    return {
        "format": "mxq",
        "target": package.target.name,
        "scheme": package.scheme,
        "cpu_offload": package.cpu_offload,
        **asdict(package.figures),
        "assumed_host": None if package.is_version_1 else {key: getattr(package.target, key) for key in _HOST},
        "schemes": {
            name: _timing(name, each.figures) | _rates(package, name) for name, each in package.schedules.items()
        },
        "language": _language(package),
        "inputs": [asdict(each) for each in inputs],
        "outputs": [asdict(each) for each in outputs],
        "fixed_inputs": package.fixed_inputs,
        "uint8_inputs": list(package.pixel_inputs),
        "segments": [kind for kind, part in parts.items() if part],
        "plugins": package.plugins,
        **ports,
        "instructions": dict(Counter(each.opcode.name for each in decode(body.code)).most_common()),
        "weights": dict(sorted(weights.items())),
        "code_bytes": len(body.code),
        "constant_bytes": len(body.constants),
        "dram_bytes": body.dram_bytes,
        "preprocessing": steps_to_data(package.preprocessing),
        "provenance": package.provenance,
    }


def _timing(scheme: str, figures: Figures) -> dict[str, Any]:
    names = ("cycles", "roofline_cycles", "latency_ms", "npu_latency_ms", "dram_traffic_bytes")
    timing = {name: getattr(figures, name) for name in names}
    return {"cores": SCHEMES[scheme].cores * SCHEMES[scheme].batch, "batch": SCHEMES[scheme].batch} | timing


def _language(package: Package) -> dict[str, Any] | None:
    if not (language := package.language):
        return None
    caches = [port.region for port in package.body.inputs if port.name.startswith(PAST)]
    return {
        "cache_length": language.cache_length,
        "cache_bytes": sum(math.prod(region.shape) * region.bits // 8 for region in caches),
        "prefill_chunk": language.prefill_chunk,
        "has_chat_template": language.text.chat_template is not None,
        **_rates(package, package.scheme),
    }


def _rates(package: Package, scheme: str) -> dict[str, float | None]:
    """Of the whole model, for each text, of which a scheme with a batch runs several."""
    prefill = package.schedules[scheme]
    if not (package.language and prefill.decode):
        return {}
    steps = {"prefill": (package.language.prefill_chunk, prefill.figures), "decode": (1, prefill.decode.figures)}
    return {
        f"{step}_tokens_per_second": figures.latency_ms and 1000 * tokens / figures.latency_ms
        for step, (tokens, figures) in steps.items()
    }


def _language_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not (language := summary["language"]):
        return
    for scheme, each in summary["schemes"].items():
        if each["latency_ms"] is None:
            yield "tokens/s", f"{scheme}: unknown"
            continue
        rates = (f"{each[f'{step}_tokens_per_second']:,.0f} to {step}" for step in ("prefill", "decode"))
        batch = f", for each of {each['batch']} texts" if each["batch"] > 1 else ""
        yield "tokens/s", f"{scheme}: an estimated {' and '.join(rates)}{batch}"
    cache = f"{language['cache_length']:,} tokens in {size_text(language['cache_bytes'])}"
    yield "KV cache", f"{cache}; the prefill takes {language['prefill_chunk']} at a time"
    yield "tokenizer", f"with{'' if language['has_chat_template'] else 'out'} a chat template"


def _host_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if summary["unknown_reason"]:
        yield "why unknown", summary["unknown_reason"]
    elif (host := summary["assumed_host"]) and summary["latency_ms"] != summary["npu_latency_ms"]:
        yield "host", f"assumed to do {host['host_gmacs_per_s']:g} GMAC/s and move {host['host_gb_per_s']:g} GB/s"


def _estimate(scheme: str, timing: Mapping[str, Any]) -> str:
    batch = f", for {timing['batch']} inputs" if timing["batch"] > 1 else ""
    roofline = f"the roofline is {timing['roofline_cycles']:,}"
    return f"{scheme}{batch}: {latency_text(timing)}; {timing['cycles']:,} cycles, and {roofline}"


def print_package(summary: Mapping[str, Any], title: str) -> None:
    offload = "" if summary["cpu_offload"] else "; offload is off, so the application does the rest"
    npu, int8 = (share_text(summary[key]) for key in ("npu_mac_share", "int8_mac_share"))
    code, constants, dram = (size_text(summary[f"{part}_bytes"]) for part in ("code", "constant", "dram"))
    made, samples = summary["provenance"], summary["provenance"]["calibration"]["samples"]
    calibration = f"{samples} samples, whose prepared tensors have the SHA-256 {made['calibration'].get('sha256')}"
    rows = [
        ("segments", ", ".join(summary["segments"]) + offload),
        *(
            (side, f"{t['name']}  {t['dtype']} {shape_text(t['shape'])}")
            for side in ("input", "output")
            for t in summary[f"{side}s"]
        ),
        *(("also as uint8", f"{name}, as pixels that the package normalizes") for name in summary["uint8_inputs"]),
        *(("fixed input", f"{name} = {value}") for name, value in summary["fixed_inputs"].items()),
        *(("needs plugin", f"{name}, for {', '.join(operators)}") for name, operators in summary["plugins"].items()),
        ("MACs", f"{count_text(summary['macs'])}: {npu} on the NPU, and {int8} of those at 8×8 bits"),
        *(
            ("est. prefill" if summary["language"] else "estimate", _estimate(*each))
            for each in summary["schemes"].items()
        ),
        *_host_rows(summary),
        *_language_rows(summary),
        ("memory", f"{code} of code, {constants} of constants, {dram} of DRAM in all"),
        ("instructions", ", ".join(f"{count:,} {name}" for name, count in summary["instructions"].items()) or "none"),
        ("weights", ", ".join(f"{count:,} at {bits} bits" for bits, count in summary["weights"].items()) or "none"),
        ("calibration", calibration if samples else "none: the model came quantized, and keeps its scales"),
        ("made by", f"npumake {made.get('npumake')}"),
    ]
    if summary["preprocessing"]:
        rows.append(("preprocessing", ", ".join(step["op"] for step in summary["preprocessing"])))
    if budget := summary["provenance"].get("budget"):
        measured = budget["measured"]
        drop = f" and a drop of {measured['accuracy_drop']:.2f}" if "accuracy_drop" in measured else ""
        met = (
            f"met in a trial, with {measured['min_sqnr_db']:.1f} dB{drop} on {measured['samples']} calibration samples"
        )
        rows.append(("budget", f"{met}; to pin the choice, see  npumake inspect --settings"))
    print_line(f"{title}: an MXQ for {summary['target']}, scheme {', '.join(summary['schemes'])}", "bold")
    for name, text in rows:
        print_line(f"  {name:13} {text}")
