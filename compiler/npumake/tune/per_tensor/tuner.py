"""Joins the budget and the fitting into one stage, for the per-tensor quantizer."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from npumake.config.settings import Settings
from npumake.errors import NpumakeError, collected_warnings
from npumake.graph.mblt import Mblt
from npumake.package.per_tensor import assemble_per_tensor, per_tensor_quantizer
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.per_tensor.quantizer import PerTensorQuantizer
from npumake.quantize.per_tensor.rules import Wide
from npumake.quantize.per_tensor.widths import Part
from npumake.quantize.tuning import Tuning
from npumake.tune.budget import Measure, Overrides, budget_record, meets, out_of_reach
from npumake.tune.per_tensor.fit import fit_design
from npumake.tune.samples import TuningSamples, bytes_alive


def tune_per_tensor(mblt: Mblt, statistics: Statistics, settings: Settings, samples: TuningSamples) -> Tuning:
    given, threads = settings.quantization, samples.threads
    quantizer = per_tensor_quantizer(mblt, statistics, given)
    inputs, half = samples.to_fit(2 * bytes_alive(quantizer.model.body.graph))

    def measure(overrides: Overrides) -> dict[str, Any]:
        with collected_warnings():
            design = quantizer.narrowest(overrides)
            design = fit_design(design, half, threads) if half else design
            return samples.judge(
                assemble_per_tensor(quantizer, design, settings.replaced(scheme="single"), {}), len(half)
            )

    tuning = Tuning(given)
    if given.budget:
        overrides, record = _meet_budget(quantizer, measure)
        tuning = Tuning(replace(given, mixed_precision=False, overrides=overrides, budget={}), budget=record)
        quantizer = per_tensor_quantizer(mblt, statistics, tuning.settings)
    if not inputs:
        return tuning
    return replace(tuning, weights=tuple(fit_design(quantizer.default_design(), inputs, threads).fitted.values()))


def _meet_budget(quantizer: PerTensorQuantizer, measure: Measure) -> tuple[Overrides, dict[str, Any]]:
    """Find the quickest rung of the ladder of widths that is measured to meet the budget."""
    settings, trials = quantizer.settings, dict[int, Mapping[str, Any]]()
    choices = [
        [*_as_overrides(quantizer, rung.wide), *settings.overrides] for rung in quantizer.rungs(settings.overrides)
    ]
    choices[0] = [*settings.overrides]

    def passes(index: int) -> bool:
        trials[index] = trials.get(index) or measure(choices[index])
        return meets(settings.budget, trials[index])

    if not (passes(0) or passes(len(choices) - 1)):
        raise NpumakeError(out_of_reach(settings.budget, trials[len(choices) - 1]))
    least = 0 if passes(0) else bisect_left(range(len(choices)), True, 1, len(choices) - 1, key=passes)
    return choices[least], budget_record(settings.budget, trials[least], len(trials))


def _as_overrides(quantizer: PerTensorQuantizer, wide: Collection[Part]) -> Sequence[Mapping[str, Any]]:
    """Overrides that widen these parts, by the source's names."""
    model, known = quantizer.model, quantizer.mblt.graph.tensors
    whole = (group for group in model.groups if all(part in wide for part in (group, *group.writers, *group.readers)))
    tensors = sorted(filter(None, (next((t.name for t in group.tensors if t.name in known), "") for group in whole)))
    in_float = [node for node in model.weights if node in wide and quantizer.rules.wide == Wide.FLOAT]
    nodes = sorted({model.body.sources[node.name] for node in in_float})
    pairs = ((tensors, "activation_bits"), (nodes, "weight_bits"))
    return [{"match": names, key: 16} for names, key in pairs if names]
