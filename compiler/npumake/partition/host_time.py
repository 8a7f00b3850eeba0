"""Estimates how long the host's CPU takes for a model's CPU segments."""

from npumake.graph.mblt import Mblt
from npumake.partition.workload import Workload


def host_latency_ms(mblt: Mblt, workload: Workload) -> float | None:
    """Estimate the time of the CPU's nodes for one input, with or without offload. None if one was not counted.

    Nodes run one after another, and each is bound by its MACs or by its memory traffic, whichever takes longer.
    """
    if workload.uncounted:
        return None
    target, on_host = mblt.target, (workload.work[node] for node in mblt.cpu_nodes)
    return sum(max(each.macs / target.host_gmacs_per_s, each.bytes / target.host_gb_per_s) for each in on_host) / 1e6
