"""Finds the cheapest mix of bit widths that meets an accuracy budget.

Predicted noise for each estimated cycle puts the possible widenings in order. Measurement then decides how many of
them are needed, and which of the dearest can go again.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npumake.errors import NpumakeError
from npumake.quantize.cycles import Throughput
from npumake.quantize.precision import Widening
from npumake.quantize.quantizer import Quantizer
from npumake.toolchains.registry import toolchain_of

Overrides = list[Mapping[str, Any]]
Measure = Callable[[Overrides], Mapping[str, Any]]
"""From overrides to `cycles`, `min_sqnr_db` and, where it is asked for, `accuracy_drop`."""
REMOVALS_TRIED = 6


def meet_budget(quantizer: Quantizer, measure: Measure) -> tuple[Overrides, dict[str, Any]]:
    """Searches for a mix of widths.

    Gives it as overrides that need no `mixed_precision`, with a record of the search.
    """
    settings, mixer, target = quantizer.planner.settings, quantizer.mixer, quantizer.mblt.target
    plan, budget = quantizer.planner.plan(mixer.least), settings.budget
    names = {mixer.family(value): name for name, value in reversed(list(quantizer.network.tensors.items()))}
    options = [each for each in mixer.activation_widenings(plan) if each.family in names]
    options += mixer.weight_widenings(plan, 16) + mixer.weight_widenings(plan, 8)
    cycles = toolchain_of(target).cycle_model(target)
    core = cycles.core if cycles else Throughput()
    macs_per_byte = core.array_rows * core.array_columns / core.dram_bytes
    options.sort(key=lambda each: -each.noise / (each.work(macs_per_byte) + 1))
    trials: list[tuple[Overrides, Mapping[str, Any]]] = []

    def passes(chosen: Sequence[Widening]) -> bool:
        overrides = [*_as_overrides(chosen, names), *settings.overrides]
        trials.append((overrides, measure(overrides)))
        return meets(budget, trials[-1][1])

    if not passes([]):
        if not passes(options):
            raise NpumakeError(out_of_reach(budget, trials[-1][1]))
        too_few, enough = 0, len(options)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if passes(options[:middle]) else (middle, enough)
        chosen = options[:enough]
        for dear in sorted(chosen[:-1], key=lambda each: -each.work(macs_per_byte))[:REMOVALS_TRIED]:
            if passes(rest := [each for each in chosen if each is not dear]):
                chosen = rest
    overrides, measured = min((each for each in trials if meets(budget, each[1])), key=lambda each: each[1]["cycles"])
    return overrides, budget_record(budget, measured, len(trials))


def budget_record(budget: Mapping[str, float], measured: Mapping[str, Any], trials: int) -> dict[str, Any]:
    return {"asked": dict(budget), "measured": dict(measured), "trials": trials}


def _as_overrides(chosen: Sequence[Widening], names: Mapping[int, str]) -> Overrides:
    tensors = sorted(names[each.family] for each in chosen if each.family is not None)
    overrides: Overrides = [{"match": tensors, "activation_bits": 16}] if tensors else []
    for bits in (8, 16):
        if nodes := sorted(each.layers[0].node for each in chosen if each.family is None and each.bits == bits):
            overrides.append({"match": nodes, "weight_bits": bits})
    return overrides


def meets(budget: Mapping[str, float], measured: Mapping[str, Any]) -> bool:
    quiet = "min_sqnr_db" not in budget or measured["min_sqnr_db"] >= budget["min_sqnr_db"]
    return quiet and ("max_accuracy_drop" not in budget or measured["accuracy_drop"] <= budget["max_accuracy_drop"])


def out_of_reach(budget: Mapping[str, float], best: Mapping[str, Any]) -> str:
    asked = ", ".join(f"{key}: {value:g}" for key, value in budget.items())
    drop = f" and the metric drops {best['accuracy_drop']:.2f}" if "accuracy_drop" in best else ""
    return (
        f"quantization.budget: no mix meets {{{asked}}}: with 16 bits wherever the overrides allow,"
        f" the SQNR is {best['min_sqnr_db']:.1f} dB{drop}\n  ask for less, or see why:  npumake analyze"
    )
