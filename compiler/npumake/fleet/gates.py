"""Gates: limits on a package's figures. They are checked at every build, so changing one rebuilds nothing."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class _Gate(NamedTuple):
    figure: str
    read: Callable[[Any], float]
    what: str


_GATES = {
    "max_accuracy_drop": _Gate("metric", lambda metric: metric["drop"], "accuracy dropped by {:.2f} points"),
    "max_perplexity_increase": _Gate("metric", lambda metric: metric["drop"], "perplexity rose by {:.2f}%"),
    "min_sqnr_db": _Gate("min_sqnr_db", float, "the worst output or slice has {:.2f} dB"),
    "min_npu_share": _Gate("npu_mac_share", float, "the NPU has {:.4f} of the MACs"),
    "max_latency_ms": _Gate("latency_ms", float, "the estimated latency is {:.4g} ms"),
}


def failed_gates(limits: Mapping[str, float], figures: Mapping[str, Any]) -> list[str]:
    failures = []
    for name, limit in limits.items():
        gate = _GATES[name]
        if gate.figure in figures:
            actual = round(gate.read(figures[gate.figure]), 9)
            if actual > limit if name.startswith("max") else actual < limit:
                failures.append(f"gate {name}: {gate.what.format(actual)}, and the limit is {limit}")
    return failures


def figure_of(gate: str) -> str:
    return _GATES[gate].figure


def unchecked_gates(limits: Mapping[str, float], figures: Mapping[str, Any]) -> list[str]:
    return [name for name in limits if _GATES[name].figure not in figures]
