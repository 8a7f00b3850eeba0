"""Estimates how long the host's CPU takes: for a model's CPU segments, and to pass tensors between segments."""

from collections.abc import Iterable

from npumake.config.target import Target
from npumake.graph.mblt import Mblt
from npumake.graph.model import Tensor
from npumake.partition.workload import NodeWork, Workload

BYTES_PER_CROSSING = 6
"""The host converts each value that crosses, between a float32 and an integer of up to 16 bits."""


def host_latency_ms(mblt: Mblt, workload: Workload) -> float | None:
    """Estimate the time of the CPU's nodes for one input, with or without offload. None if one was not counted.

    Each NPU segment after the first adds its start, and the crossing of its own tensors.
    """
    if workload.uncounted:
        return None
    ports = ([t for t in each.inputs if t.name not in mblt.kept_inputs] + [*each.outputs] for each in mblt.bodies[1:])
    crossings = sum(crossing_ns(each, mblt.target) for each in ports)
    return (sum(host_ns(workload.work[node], mblt.target) for node in mblt.cpu_nodes) + crossings) / 1e6


def host_ns(work: NodeWork, target: Target) -> float:
    """A node is bound by its MACs or by its memory traffic, whichever takes longer."""
    return max(work.macs / target.host_gmacs_per_s, work.bytes / target.host_gb_per_s)


def crossing_ns(ports: Iterable[Tensor], target: Target) -> float:
    """The time to start an NPU segment that has these inputs and outputs."""
    return 1000 * target.npu_start_us + BYTES_PER_CROSSING * sum(tensor.size for tensor in ports) / target.host_gb_per_s
