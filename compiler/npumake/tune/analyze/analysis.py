"""The whole analysis of one package: what `npumake analyze --json` prints."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from npumake.config.data import Evaluation
from npumake.data.samples import Reader
from npumake.evaluate.compare import chosen_samples
from npumake.evaluate.result import EvaluationResult
from npumake.graph.mblt import Mblt
from npumake.tune.analyze.advice import Baseline, advise
from npumake.tune.analyze.ranking import Findings, NoiseCause
from npumake.tune.analyze.remedies import propose
from npumake.tune.analyze.scope import Scope
from npumake.tune.analyze.steps import LayerGroup
from npumake.tune.analyze.trials import Trials
from npumake.tune.samples import Inputs, body_inputs

VERSION = 1
WORST_PART = 4
"""One in so many of the samples that the layers are measured on is taken from the worst."""


class Examiner(Protocol):
    """Measures the layers of what one of the quantizers made."""

    mblt: Mblt
    alive: int
    """The bytes that it needs for each sample."""
    has_wide_weights: bool

    @property
    def steps(self) -> Mapping[str, LayerGroup]:
        """By output: the native toolchain's fused layers, if those are what it measures."""

    def examine(self, inputs: Inputs, threads: int) -> Findings: ...


def analyze(
    examiner: Examiner, trials: Trials, evaluation: Evaluation, scope: Scope, evaluated: EvaluationResult | None
) -> dict[str, Any]:
    """`evaluated` is the package's eval.json, where a build has made it already."""
    mblt, settings, evaluation = examiner.mblt, trials.settings, replace(evaluation, metric=None)
    own = trials.compile_with(settings)
    if evaluated and len(evaluated.runners) > 1:  # Trials skip a vendor's emulation, and must be compared alike.
        evaluated = None
    if evaluated is None and not scope.quick:
        evaluated = trials.evaluate(own, evaluation)
    worst = [each.index for each in evaluated.worst_samples] if evaluated else []
    picked = _pick(Reader(mblt.graph, settings), evaluation, worst, scope.samples)
    inputs = body_inputs(mblt, settings, replace(evaluation, picked=picked), examiner.alive)  # Memory may hold fewer.
    few = replace(evaluation, picked=(picked := picked[: len(inputs)]))
    if evaluated and evaluated.samples == len(picked):
        baselines = [Baseline(evaluation, evaluated)]
    else:
        baselines = [Baseline(few, trials.evaluate(own, few))]
        baselines += [Baseline(evaluation, evaluated)] if evaluated and not scope.quick else []

    with threadpool_limits(1):
        layers, body_outputs = examiner.examine(inputs, trials.threads)
    remedies = propose(mblt, settings, layers, examiner.steps, examiner.has_wide_weights)
    advice, in_vain = advise(remedies[: scope.trials], trials, own, baselines)
    widest = (evaluated or baselines[0].evaluated).to_data()
    return {
        "version": VERSION,
        "target": mblt.target.name,
        "samples": len(picked),
        "evaluation": {key: widest[key] for key in ("samples", "min_sqnr_db", "median_sqnr_db", "worst_samples")},
        "outputs": baselines[0].evaluated.to_data()["outputs"],
        "layers": [asdict(each) for each in layers],
        "body_outputs": [asdict(each) for each in body_outputs],
        "causes": {cause: sum(row.shares[cause] for row in layers) for cause in NoiseCause},
        "advice": [asdict(each) for each in advice],
        "tried_in_vain": [asdict(each) for each in in_vain],
    }


def _pick(reader: Reader, evaluation: Evaluation, worst: list[int], count: int) -> tuple[int, ...]:
    """Choose `count` samples by their positions in the evaluation: some of the worst, then representative ones."""
    choice = reader.choose(evaluation.data)
    every = chosen_samples(reader, evaluation)
    positions = {str(sample): position for position, sample in enumerate(every)}
    ordered = (positions.get(str(choice.samples[place])) for place in choice.order)
    typical = [position for position in ordered if position is not None]
    return tuple(dict.fromkeys([*worst[: -(-count // WORST_PART)], *typical]))[:count]
