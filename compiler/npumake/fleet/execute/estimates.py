"""What a step will need of a cluster, estimated from its model. The figures are generous, since a job that asks for
too little is killed."""

import math
from dataclasses import dataclass
from pathlib import Path

from npumake.fleet.execute.job_files import ListedJob
from npumake.fleet.stages.import_ import GraphSize
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import read_receipt

MAX_THREADS = 8
MINUTES_FOR_A_THREAD = 2
"""A step is given threads until each has about this much to do."""

_BASE_MB, _FRAMEWORK_MB, _BASE_MINUTES = 500, 1500, 5

_VALUES_A_MINUTE = 1e10
"""Activations that a slow core computes in float."""
_BYTES_A_MINUTE = 2e8
"""Of weights, to read, quantize and write."""


@dataclass(frozen=True)
class Resources:
    threads: int
    mem_mb: int
    minutes: int


def estimate(job: ListedJob, graph: Path) -> Resources:
    """Estimate a job's threads, memory and time.

    `graph` is the store's entry for the job's import. Until that exists, the size of the model's files has to do.
    """
    receipt, cost = read_receipt(graph, graph.name), STAGES[job.stage].cost
    size = GraphSize(**receipt.summary) if receipt else GraphSize(job.source_bytes, job.source_bytes)
    weights, activations = size.graph_bytes, size.activations
    minutes = cost.passes * job.samples * (activations + weights / 4) / _VALUES_A_MINUTE
    threads = min(math.ceil(minutes / MINUTES_FOR_A_THREAD), MAX_THREADS, job.samples) or 1
    held = cost.weight_copies * weights + cost.activation_bytes * activations * threads
    return Resources(
        threads,
        _BASE_MB + (0 if job.is_fork_safe else _FRAMEWORK_MB) + math.ceil(held / 1e6),
        _BASE_MINUTES + math.ceil(minutes / threads + weights / _BYTES_A_MINUTE),
    )
