"""Gates: limits on a package's figures. They are checked at every build, so changing one rebuilds nothing."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from npumake.config.data import PERPLEXITY, WER
from npumake.config.figures import LOWEST_OUTPUT, FigureSource, MetricFigures, PackageFigures, source_of

DEFAULT_MIN_SQNR_DB = 6
DEFAULT_MAX_LOSS = 0.25
"""The part of the float model's score that a package may lose, where no gate says otherwise."""
TIMING_NOISE = 0.25
"""The part of its limit by which a measured latency may pass it, since a busy machine can add that much."""


@dataclass(frozen=True)
class _Gate:
    figure: str
    subject: str
    reading: str
    """A format for the figure's value."""
    value: Callable[[Any], float] = float
    needs_evaluation: bool = True
    interval: str | None = None
    """The key of the value's confidence interval in the figure."""


_DROP: dict[str, Any] = {"value": itemgetter("drop"), "interval": "drop_interval"}
_GATES = {
    "max_accuracy_drop": _Gate("metric", "the accuracy", "accuracy dropped by {:.2f} points", **_DROP),
    "min_accuracy": _Gate(
        "metric", "the accuracy", "the accuracy is {:.2f}", itemgetter("quantized"), interval="quantized_interval"
    ),
    "max_perplexity_increase": _Gate("metric", "the perplexity", "perplexity rose by {:.2f}%", **_DROP),
    "min_sqnr_db": _Gate("min_sqnr_db", "the SQNR", "the worst output or slice has {:.2f} dB"),
    "min_npu_share": _Gate("npu_mac_share", "the NPU's share", "the NPU has {:.4f} of the MACs", float, False),
    "max_latency_ms": _Gate("latency_ms", "the latency", "the estimated latency is {:.4g} ms", float, False),
    "max_sram_bytes": _Gate("sram_bytes", "the on-chip memory", "it needs {:.0f} bytes of on-chip memory", int, False),
}


def failed_gates(limits: Mapping[str, float], figures: PackageFigures) -> dict[str, str]:
    """A message for each gate that fails, by its name. A default gate stands in for one that `limits` lacks.

    A figure that is unknown or partial fails its gate. One whose stage has not run is left to `unchecked_gates`.
    """
    return dict(_failed_written(limits, figures)) | {
        name: message for name, message in _failed_defaults(figures) if name not in limits
    }


def unchecked_gates(limits: Mapping[str, float], figures: PackageFigures) -> list[str]:
    return [name for name in limits if _GATES[name].figure not in figures]


def within_noise(limits: Mapping[str, float], figures: PackageFigures) -> str | None:
    """A warning for a measured latency that is over its limit, but by too little to fail the gate."""
    limit, latency = limits.get("max_latency_ms", math.inf), figures.get("latency_ms") or 0
    if source_of("latency_ms", figures) != FigureSource.MEASURED or not limit < latency <= limit * (1 + TIMING_NOISE):
        return None
    return (
        f"gate max_latency_ms: the measured latency is {latency:.4g} ms, and the limit is {limit}\n"
        f"  it passes, since up to {TIMING_NOISE:.0%} more may be timing noise"
    )


def too_few_samples(limits: Mapping[str, float], figures: PackageFigures) -> Iterator[str]:
    """A warning for each gate whose limit is inside its figure's confidence interval, so that chance decides it."""
    for name, limit in limits.items():
        gate, measured, count = _GATES[name], _measured(name, figures), figures.get("samples", 0)
        if not (gate.interval and measured):
            continue
        value, interval = gate.value(measured), measured.get(gate.interval)
        what = f"gate {name}: {count} sample(s) are too few to judge it: {gate.reading.format(value)}"
        if count == 1:
            yield f"{what}\n  evaluate on more samples"
        elif interval and interval[0] < limit < interval[1]:
            yield (
                f"{what}, but with 95% confidence only {interval[0]:.2f} to {interval[1]:.2f}, and the limit is "
                f"{limit}\n  evaluate on more samples"
            )


def _measured(gate: str, figures: PackageFigures) -> Any:
    """A package that agrees with the float model cannot have lost much, so agreement can stand in for a drop."""
    own: Any = figures.get(_GATES[gate].figure)
    if own is None or _GATES[gate].figure != "metric":
        return figures.get("against_float") if gate == "max_accuracy_drop" else own
    if (own["name"] == PERPLEXITY) != (gate == "max_perplexity_increase"):
        return None
    if own["name"] == WER and gate == "min_accuracy":
        return _word_accuracy(own) if own.get("labelled", True) else None
    return own


def _word_accuracy(rate: MetricFigures) -> dict[str, Any]:
    """The package's accuracy and its interval, as 100 less the word error rate."""
    span = rate.get("quantized_interval")
    return {"quantized": 100 - rate["quantized"], "quantized_interval": span and (100 - span[1], 100 - span[0])}


def figure_of(gate: str) -> str:
    return _GATES[gate].figure


def need_evaluation(gates: Iterable[str]) -> bool:
    return any(_GATES[name].needs_evaluation for name in gates)


def _failed_written(limits: Mapping[str, float], figures: PackageFigures) -> Iterator[tuple[str, str]]:
    for name, limit in limits.items():
        if (gate := _GATES[name]).figure not in figures:
            continue
        measured = _measured(name, figures)
        actual = math.nan if measured is None else round(gate.value(measured), 9)
        source = source_of(gate.figure, figures)
        if math.isnan(actual) or source == FigureSource.PARTIAL:
            scored = name == "min_accuracy" and (figures.get("metric") or figures.get("against_float"))
            unknown = "unknown without labels" if scored and not scored.get("labelled", True) else "unknown"
            state = unknown if math.isnan(actual) else "only partly estimated"
            yield name, f"gate {name}: {gate.subject} is {state}, so it cannot meet the limit of {limit}"
        elif source == FigureSource.MEASURED:
            if actual > limit * (1 + TIMING_NOISE):
                yield name, f"gate {name}: the measured latency is {actual:.4g} ms, and the limit is {limit}"
        elif actual > limit if name.startswith("max") else actual < limit:
            yield name, f"gate {name}: {gate.reading.format(actual)}, and the limit is {limit}"


def _failed_defaults(figures: PackageFigures) -> Iterator[tuple[str, str]]:
    """Yield the default gates that fail. Each comparison is negated, so that NaN fails it."""
    if not (lowest := figures.get(LOWEST_OUTPUT, math.inf)) >= DEFAULT_MIN_SQNR_DB:
        what = f"an output has {lowest:.2f} dB, and the default limit is {DEFAULT_MIN_SQNR_DB}"
        yield "min_sqnr_db", f"gate min_sqnr_db: {what}"
    if not (metric := figures.get("metric")):
        return
    before, after = metric["float"], metric["quantized"]
    what = f"{metric['name']} went from {before:.2f} to {after:.2f}, and by default a quarter of the score may be lost"
    if metric["name"] == PERPLEXITY:  # Its inverse is the score: the mean probability of the right token.
        if not before / after >= 1 - DEFAULT_MAX_LOSS:
            yield "max_perplexity_increase", f"gate max_perplexity_increase: {what}"
    elif metric["name"] == WER:  # The score is 100 less the rate. Added words can take the rate past 100.
        if not after - before <= DEFAULT_MAX_LOSS * abs(100 - before):
            yield "max_accuracy_drop", f"gate max_accuracy_drop: {what}"
    elif not before - after <= DEFAULT_MAX_LOSS * abs(before):
        yield "max_accuracy_drop", f"gate max_accuracy_drop: {what}"
