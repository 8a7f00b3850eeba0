"""Tries each remedy, and keeps as advice those that were measured to help."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npumake.config.data import Evaluation
from npumake.config.document import flow_yaml
from npumake.errors import NpumakeError, collected_warnings
from npumake.evaluate.result import EvaluationResult
from npumake.tune.analyze.remedies import Remedy
from npumake.tune.analyze.trials import Compiled, TrialOutcome, Trials

LEAST_GAIN_DB = 0.5
"""Any change of scales moves the SQNR by a few tenths of a dB, by chance."""


@dataclass(frozen=True)
class Baseline:
    """Some samples, and the eval.json of the manifest's own package on them."""

    samples: Evaluation
    evaluated: EvaluationResult


@dataclass(frozen=True)
class Tried:
    """A remedy and its result. docs/reference/analyze.md explains the fields."""

    share: float
    why: str
    setting: str | None
    compile: Mapping[str, Any]
    gain_db: float | None = None
    before: TrialOutcome | None = None
    after: TrialOutcome | None = None
    error: str | None = None


def advise(
    remedies: Sequence[Remedy], trials: Trials, own: Compiled, baselines: Sequence[Baseline]
) -> tuple[list[Tried], list[Tried]]:
    """Return the remedies that helped, the largest gain first, and those that did not.

    A remedy is measured against each of `baselines` in turn, for as long as it gains. Its last result is reported.
    """
    tried = [_try(remedy, trials, own, baselines) for remedy in remedies]
    helped = [each for each in tried if (each.gain_db or 0) >= LEAST_GAIN_DB]
    return sorted(helped, key=lambda each: -(each.gain_db or 0)), [each for each in tried if each not in helped]


def _try(remedy: Remedy, trials: Trials, own: Compiled, baselines: Sequence[Baseline]) -> Tried:
    lines = (f"{key}: {flow_yaml(value)}" for key, value in remedy.keys.items())
    setting = "\n".join(lines) if remedy.section == "quantization" else None
    described = remedy.share, remedy.why, setting, {remedy.section: dict(remedy.keys)}
    try:
        with collected_warnings():  # They are about a package that the user has not asked for.
            compiled = trials.compile_with(remedy.applied_to(trials.settings))
            for baseline in baselines:
                evaluated = trials.evaluate(compiled, baseline.samples)
                before, after = TrialOutcome.of(own, baseline.evaluated), TrialOutcome.of(compiled, evaluated)
                if evaluated.outputs.keys() != baseline.evaluated.outputs.keys():
                    return Tried(*described, error="other tensors would be measured, so the SQNRs cannot be compared")
                if (gain := after.min_sqnr_db - before.min_sqnr_db) < LEAST_GAIN_DB:
                    break
    except NpumakeError as error:
        return Tried(*described, error=str(error).partition("\n")[0])
    return Tried(*described, gain, before, after)
