"""Joins the budget and the fitting into one stage."""

from dataclasses import replace
from typing import Any

from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.errors import ConfigError, collected_warnings
from npumake.evaluate.compare import compare
from npumake.graph.mblt import Mblt
from npumake.package.assemble import assemble
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.quantizer import Quantizer
from npumake.quantize.spending import default_plan
from npumake.quantize.tuning import Tuning
from npumake.toolchains.registry import toolchain_of
from npumake.tune.budget import Overrides, meet_budget
from npumake.tune.fit import fit_weights
from npumake.tune.layerwise import body_inputs


def tune(mblt: Mblt, statistics: Statistics, settings: Settings, calibration: Evaluation, threads: int) -> Tuning:
    """Meets the budget and fits the weights, on the samples behind the statistics and never on held-out ones."""
    if not statistics.samples:
        return Tuning(settings.quantization)  # The quantizer tells of the settings that such a model has no use for.
    first = -statistics.samples  # The held-out samples come before these in the order of choice.
    given, used = settings.quantization, Evaluation(calibration.data, part=slice(first, None))
    scored = "max_accuracy_drop" in given.budget
    if scored and not calibration.metric:
        raise ConfigError(
            "quantization.budget: max_accuracy_drop needs a metric, and labels for the calibration samples\n"
            "  set them in a manifest:  calibration: {data: ..., labels: ...}  and  evaluation: {metric: ...}"
        )
    toolchain = toolchain_of(mblt.target)
    quantizer = Quantizer(mblt, statistics, given, rules := toolchain.rules(given))
    inputs = body_inputs(quantizer, settings, used) if given.effort == "high" else []
    # Fitted weights flatter the samples that they were fitted to, so trials are fitted to half, and judged on the rest.
    fitting = min(len(inputs), statistics.samples // 2) if given.budget else 0
    half = body_inputs(quantizer, settings, replace(used, part=slice(first, first + fitting))) if fitting else []
    judging = replace(
        calibration, held_out=False, part=slice(first + fitting, None), metric=calibration.metric if scored else None
    )

    def measure(overrides: Overrides) -> dict[str, Any]:
        with collected_warnings():
            plan = quantizer.planner.plan(quantizer.mixer_with(overrides).least)
            fitted = fit_weights(quantizer, plan, half, threads) if half else ()
            package = assemble(quantizer.quantized(plan, fitted), settings.replaced(scheme="single"), {})
            found = compare(mblt, package, settings, judging, threads)
        figures = {"cycles": package.figures.cycles, "samples": found.samples, "min_sqnr_db": found.min_sqnr_db}
        return figures | ({"accuracy_drop": found.metric.score.drop} if scored and found.metric else {})

    tuning = Tuning(given)
    if given.budget:
        overrides, record = meet_budget(quantizer, measure)
        tuning = Tuning(replace(given, mixed_precision=False, overrides=overrides, budget={}), budget=record)
        quantizer = Quantizer(mblt, statistics, tuning.settings, rules)
    if not inputs:
        return tuning
    plan = default_plan(quantizer, toolchain.cycle_model(mblt.target))
    return replace(tuning, weights=fit_weights(quantizer, plan, inputs, threads))
