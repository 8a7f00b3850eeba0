"""What a step will need of a cluster, estimated from its model. The figures are generous, since a job that asks for
too little is killed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import read_receipt

MAX_THREADS = 8
MINUTES_FOR_A_THREAD = 2
"""A step is given threads until each has about this much to do."""

_BASE_MB, _FRAMEWORK_MB, _BASE_MINUTES = 500, 1500, 5


class _Cost(NamedTuple):
    weight_copies: float
    activation_bytes: float
    """For each value that one sample gives, and each thread."""
    passes: float
    """Float passes over each sample that take as long as the stage does."""


_COSTS = {
    "import": _Cost(8, 8, 0),
    "stats": _Cost(5, 12, 3),
    "mblt": _Cost(4, 0, 0),
    "partition": _Cost(3, 0, 0),
    "tune": _Cost(24, 48, 100),
    "mxq": _Cost(8, 4, 0),
    "export": _Cost(5, 0, 0),
    "vendor": _Cost(24, 48, 100),  # Not known: as for the dearest of our own.
    "check": _Cost(8, 16, 12),
    "eval": _Cost(8, 16, 12),
}
_SAMPLES_IN_TEXT = 100
_VALUES_A_MINUTE = 1e10
"""Activations that a slow core computes in float."""
_BYTES_A_MINUTE = 2e8
"""Of weights, to read, quantize and write."""


@dataclass(frozen=True)
class Resources:
    threads: int
    mem_mb: int
    minutes: int


def samples_in(arguments: Mapping[str, Any]) -> int:
    """A file of text holds many, which only the step itself counts."""
    files = len(arguments.get("files", ()))
    return max(files, arguments["limit"] or _SAMPLES_IN_TEXT) if files and arguments["text"] else files


def estimate(job: Mapping[str, Any], graph: Path) -> Resources:
    """`job` is as a run lists it, and `graph` is its import's entry in the store.

    Before the model is imported, the size of its files has to do.
    """
    stage = STAGES[job["stage"]]
    if receipt := read_receipt(graph, graph.name):
        weights, activations = (receipt.summary[name] for name in ("graph_bytes", "activations"))
    else:
        weights = activations = job["source_bytes"]
    cost = _COSTS[stage.name]
    minutes = cost.passes * job["samples"] * (activations + weights / 4) / _VALUES_A_MINUTE
    threads = min(math.ceil(minutes / MINUTES_FOR_A_THREAD), MAX_THREADS, job["samples"]) or 1
    held = cost.weight_copies * weights + cost.activation_bytes * activations * threads
    return Resources(
        threads,
        _BASE_MB + (0 if job["warm"] else _FRAMEWORK_MB) + math.ceil(held / 1e6),
        _BASE_MINUTES + math.ceil(minutes / threads + weights / _BYTES_A_MINUTE),
    )
