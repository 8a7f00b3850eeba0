"""The whole analysis of one package: what `npumake analyze --json` prints."""

from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from npumake.analyze.advice import advise
from npumake.analyze.measure import measure_layers
from npumake.analyze.ranking import rank
from npumake.assemble import assemble
from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.errors import NpumakeError
from npumake.evaluate.compare import compare
from npumake.quantize.quantizer import Quantized, Quantizer
from npumake.tune.layerwise import body_inputs

VERSION = 1


def analyze(
    quantizer: Quantizer, quantized: Quantized, settings: Settings, evaluation: Evaluation, threads: int
) -> dict[str, Any]:
    if not quantizer.planner.is_calibrated:
        raise NpumakeError(
            "there is no noise of npumake's to analyze: the model was already quantized, and keeps its own scales\n"
            "  eval.json compares the package with it; to see where quantizing costs accuracy, analyze the float model"
        )
    mblt, evaluation = quantizer.mblt, replace(evaluation, metric=None)
    inputs = body_inputs(quantizer, settings, evaluation)
    with threadpool_limits(1):
        ranking = rank(quantized, measure_layers(quantizer, quantized, inputs, threads))
    compared = compare(mblt, assemble(mblt, quantized, settings, {}), settings, evaluation, threads)
    return {
        "version": VERSION,
        "target": mblt.target.name,
        "samples": len(inputs),
        "outputs": compared["outputs"],
        **ranking,
        "advice": advise(ranking["layers"], settings.quantization),
    }
