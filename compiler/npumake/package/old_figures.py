"""Reads the figures of a version 1 MXQ, whose latency was the NPU's alone, and which left out some MACs."""

from collections.abc import Mapping, Sequence
from typing import Any

from npumake.graph.custom import nested
from npumake.graph.mac_free import MAC_FREE
from npumake.graph.model import Node, operator_name
from npumake.package.segment import Segment

_COUNTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN")
_REASON = "an MXQ of version 1 did not count all that the CPU does; build it again"


def from_version_1(figures: Mapping[str, Any], on_cpu: Sequence[Segment], cpu_offload: bool) -> dict[str, Any]:
    """Keep the totals that are whole. Without offload the package does not tell what was left to the CPU."""
    figures = {**figures, "npu_latency_ms": float(figures["latency_ms"])}
    if cpu_offload and not on_cpu:
        return figures
    counted = cpu_offload and all(_was_counted(node) for segment in on_cpu for node in segment.graph().nodes)
    unknown = ["latency_ms"] if counted else ["latency_ms", "macs", "npu_mac_share"]
    return figures | dict.fromkeys(unknown) | {"unknown_reason": _REASON}


def _was_counted(node: Node) -> bool:
    if node.op in _COUNTED:
        return all(tensor.is_static for tensor in node.inputs + node.outputs)
    return MAC_FREE.issuperset(map(operator_name, nested(node.proto)))
