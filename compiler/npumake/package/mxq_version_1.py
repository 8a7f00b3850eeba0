"""Migrates the header of a version 1 MXQ to the current version. No other module knows the old form.

Version 1 had a fixed `head`, `body` and `tail`. Its latency was the NPU's alone, and it left out some CPU MACs.
"""

from collections.abc import Sequence
from typing import Any

from npumake.config.figures import FigureSource, sources_of
from npumake.graph.custom import nested
from npumake.graph.mac_free import MAC_FREE
from npumake.graph.model import Node, operator_name
from npumake.package.stored_graph import StoredGraph

_COUNTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN")
_REASON = "an MXQ of version 1 did not count all that the CPU does; build it again"
_UNCHANGED = ("target", "cpu_offload", "fixed_inputs", "preprocessing", "provenance")
_NO_VENDOR: dict[str, Any] = {"accounts": {}, "input_grids": {}}

Json = dict[str, Any]


def migrated(old: Json, payload: memoryview) -> Json:
    head, tail = ([{"device": "cpu", "plugins": {}} | old[part]] if old[part] else [] for part in ("head", "tail"))
    unknown = _unknown_figures([StoredGraph.read(each, payload) for each in head + tail], old["cpu_offload"])
    segments, schedules, language = head + tail, [old, *old.get("other_schemes", ())], old.get("language")

    def entry_point(name: str, by_scheme: Sequence[Json], annotation: Json | None) -> Json:
        shared = {"format": "native", "constants": old["body"]["constants"]}
        programs = {each["scheme"]: each["body"] | shared for each in by_scheme}
        order = [*range(len(head)), len(segments), *range(len(head), len(head + tail))]
        segments.append({"device": "npu", "programs": programs, "annotation": annotation} | _NO_VENDOR)
        figures = {each["scheme"]: _figures(each["figures"], unknown) for each in by_scheme}
        return {"name": name, "inputs": old["inputs"], "outputs": old["outputs"], "segments": order, "figures": figures}

    entry_points, state = [entry_point("prefill" if language else "main", schedules, old["annotation"])], []
    if language:
        length, decode = language["cache_length"], entry_point("decode", [each["decode"] for each in schedules], None)
        entry_points.append(decode | {side: _for_one_token(old[side], length) for side in ("inputs", "outputs")})
        cached = [port["name"] for port in old["body"]["inputs"] if port["name"].startswith("past.")]
        state.append({"kind": "kv_cache", "inputs": cached, "axis": 2, "length": length})
    return {key: old[key] for key in _UNCHANGED} | {
        "schemes": [each["scheme"] for each in schedules],
        "segments": segments,
        "entry_points": entry_points,
        "state": state,
        "language": language["text"] if language else None,
        "pixel_inputs": old.get("pixel_inputs", {}),
        "kept_on_cpu": {},
        "lacks_cpu_head": False if old["cpu_offload"] else None,
        "unscaled_photos": True,
        "estimates_host": False,
    }


def _figures(old: Json, unknown: Json) -> Json:
    figures = old | {"npu_latency_ms": float(old["latency_ms"]), "sram_bytes": None} | unknown
    return figures | {"sources": sources_of(figures, FigureSource.MODEL)}


def _for_one_token(tensors: Sequence[Json], cache_length: int) -> list[Json]:
    """The decode's inputs or outputs, from the prefill's: [1, token, ...], but for the earlier tokens' positions."""
    return [
        each | {"shape": [cache_length - 1] if each["name"].startswith("past.") else [1, 1, *each["shape"][2:]]}
        for each in tensors
    ]


def _unknown_figures(on_cpu: Sequence[StoredGraph], cpu_offload: bool) -> Json:
    """Blank the totals that are partial. Without offload the package does not tell what was left to the CPU."""
    if cpu_offload and not on_cpu:
        return {}
    counted = cpu_offload and all(_was_counted(node) for segment in on_cpu for node in segment.graph().nodes)
    unknown = ["latency_ms"] if counted else ["latency_ms", "macs", "npu_mac_share"]
    return dict.fromkeys(unknown) | {"unknown_reason": _REASON}


def _was_counted(node: Node) -> bool:
    if node.op in _COUNTED:
        return all(tensor.is_static for tensor in node.inputs + node.outputs)
    return MAC_FREE.issuperset(map(operator_name, nested(node.proto)))
