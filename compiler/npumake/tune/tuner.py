"""Joins the budget and the fitting into one stage."""

from dataclasses import replace
from typing import Any

from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.config.target_fit import is_per_tensor
from npumake.errors import collected_warnings
from npumake.graph.mblt import Mblt
from npumake.package.assemble import assemble
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.quantizer import Quantizer
from npumake.quantize.spending import default_plan
from npumake.quantize.tuning import Tuning
from npumake.toolchains.registry import toolchain_of
from npumake.tune.budget import Overrides, meet_budget
from npumake.tune.fit import fit_weights
from npumake.tune.layerwise import most_alive
from npumake.tune.per_tensor.tuner import tune_per_tensor
from npumake.tune.samples import TuningSamples


def tune(mblt: Mblt, statistics: Statistics, settings: Settings, calibration: Evaluation, threads: int) -> Tuning:
    """Meets the budget and fits the weights, on the samples behind the statistics and never on held-out ones."""
    if not statistics.samples:
        return Tuning(settings.quantization)  # The quantizer tells of the settings that such a model has no use for.
    given, samples = settings.quantization, TuningSamples(mblt, settings, calibration, statistics.samples, threads)
    if is_per_tensor(settings, mblt.target):
        return tune_per_tensor(mblt, statistics, settings, samples)
    quantizer = Quantizer(mblt, statistics, given)
    inputs, half = samples.to_fit(2 * most_alive(quantizer.network))

    def measure(overrides: Overrides) -> dict[str, Any]:
        with collected_warnings():
            plan = quantizer.planner.plan(quantizer.mixer_with(overrides).least)
            fitted = fit_weights(quantizer, plan, half, threads) if half else ()
            package = assemble(quantizer.quantized(plan, fitted), settings.replaced(scheme="single"), {})
            return samples.judge(package, len(half))

    tuning = Tuning(given)
    if given.budget:
        overrides, record = meet_budget(quantizer, measure)
        tuning = Tuning(replace(given, mixed_precision=False, overrides=overrides, budget={}), budget=record)
        quantizer = Quantizer(mblt, statistics, tuning.settings)
    if not inputs:
        return tuning
    plan = default_plan(quantizer, toolchain_of(mblt.target).cycle_model(mblt.target))
    return replace(tuning, weights=fit_weights(quantizer, plan, inputs, threads))
