"""What a job will need of a cluster, estimated from its models. The figures are generous, since a job that asks for
too little is killed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npumake.fleet.execute.job_files import StepSize
from npumake.fleet.stages.import_ import GraphSize
from npumake.fleet.stages.stage import Cost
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


def estimate(stage: str, steps: Sequence[tuple[StepSize, Path]]) -> Resources:
    """Estimate the threads, memory and time of a job, whose steps run in turn.

    Each comes with the store's entry for its import. Until that exists, the size of the model's files has to do.
    """
    threads, memory, minutes = zip(*(_of_step(STAGES[stage].cost, *each) for each in steps), strict=True)
    return Resources(max(threads), _BASE_MB + max(memory), _BASE_MINUTES + math.ceil(sum(minutes)))


def _of_step(cost: Cost, step: StepSize, graph: Path) -> tuple[int, int, float]:
    receipt = read_receipt(graph, graph.name)
    size = GraphSize(**receipt.summary) if receipt else GraphSize(step.source_bytes, step.source_bytes)
    weights, activations = size.graph_bytes, size.activations
    minutes = cost.passes * step.samples * (activations + weights / 4) / _VALUES_A_MINUTE
    threads = min(math.ceil(minutes / MINUTES_FOR_A_THREAD), MAX_THREADS, step.samples) or 1
    held = cost.weight_copies * weights + cost.activation_bytes * activations * threads
    memory = (0 if step.is_fork_safe else _FRAMEWORK_MB) + math.ceil(held / 1e6)
    return threads, memory, minutes / threads + weights / _BYTES_A_MINUTE
