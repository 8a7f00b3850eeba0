"""The dashboard: one offline HTML file of models × targets, with causes and trends."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from npumake.report.console import plain
from npumake.report.pages import one_file
from npumake.report.regression.figures import FIGURES, Figure
from npumake.report.regression.records import OUTCOMES, REGRESSIONS, Comparison, NightlyRun, Place, Verdict

_SCRIPTS = ("state.js", "charts.js", "overview.js", "matrix.js", "details.js", "address.js", "main.js")


def render_dashboard(comparison: Comparison, runs: Sequence[NightlyRun], views: Mapping[Place, str]) -> bytes:
    """Make the dashboard's HTML.

    `runs` are oldest first. `views` are the addresses of graph views, relative to the page.
    """
    numbers = {verdict.place: number for number, verdict in enumerate(comparison.verdicts)}
    timeline = _with_baseline(runs, comparison)
    data = {
        "headline": comparison.headline,
        "time": comparison.time.isoformat(),
        "baseline": {"file": comparison.baseline, "time": comparison.baseline_time.isoformat()},
        "outcomes": [{"key": k, "label": label, "regression": k in REGRESSIONS} for k, label in OUTCOMES.items()],
        "figures": [
            {"key": key, "label": figure.label, "tolerance": _tolerance(figure, comparison)}
            for key, figure in FIGURES.items()
            if key not in ("perplexity", "wer", "npu_latency", "timing", "sram")
            or any(key in each.before or key in each.now for each in comparison.verdicts)
        ],
        "runs": [
            {
                "time": run.time.isoformat(),
                "packages": sum(_is_among(verdict, run.values) for verdict in comparison.verdicts),
                "failed": sum(_is_among(verdict, run.failed) for verdict in comparison.verdicts),
            }
            for run in runs
        ],
        "timeline": [
            {"time": run.time.isoformat(), "isBaseline": run.time == comparison.baseline_time} for run in timeline
        ],
        "causes": [
            asdict(cause) | {"packages": [numbers[verdict.place] for verdict in verdicts]}
            for cause, verdicts in comparison.by_cause()
        ],
        "packages": [
            _package(verdict, timeline, comparison.baseline_time) | {"view": views.get(verdict.place)}
            for verdict in comparison.verdicts
        ],
    }
    return one_file(str(__package__), _SCRIPTS, data)


def _with_baseline(runs: Sequence[NightlyRun], comparison: Comparison) -> list[NightlyRun]:
    """The runs and the baseline's build in the order of time. The history lacks a build that was never compared."""
    if any(run.time == comparison.baseline_time for run in runs):
        return list(runs)
    values = {verdict.place: verdict.before for verdict in comparison.verdicts}
    baseline = NightlyRun(comparison.baseline, comparison.baseline_time, values, frozenset())
    return sorted([baseline, *runs], key=lambda run: run.time)


def _is_among(verdict: Verdict, places: Container[Place]) -> bool:
    """Whether a package is one of a run's places. A manifest that could not be read stands for all its packages."""
    return verdict.place in places or (verdict.model, None) in places


def _tolerance(figure: Figure, comparison: Comparison) -> str:
    return figure.amount_text(comparison.tolerances[figure.key]) if figure.is_judged else "is not judged"


def _package(verdict: Verdict, runs: Sequence[NightlyRun], baseline_time: datetime) -> dict[str, Any]:
    measured = [figure for key, figure in FIGURES.items() if key in verdict.before or key in verdict.now]
    return {
        "model": verdict.model,
        "target": verdict.target,
        "tags": verdict.tags,
        "outcome": verdict.outcome,
        "metric": verdict.metric,
        "firstStage": verdict.first_stage,
        "error": verdict.error and plain(verdict.error).plain,
        "groups": [
            {
                "findings": [{"text": each.text, "direction": each.direction} for each in findings],
                "causes": [*map(asdict, causes)],
            }
            for causes, findings in verdict.explained().items()
        ],
        "figures": {figure.key: _figure(figure, verdict, runs, baseline_time) for figure in measured},
        "failures": [number for number, run in enumerate(runs) if _is_among(verdict, run.failed)],
    }


def _figure(figure: Figure, verdict: Verdict, runs: Sequence[NightlyRun], baseline_time: datetime) -> dict[str, Any]:
    before, now = verdict.before.get(figure.key), verdict.now.get(figure.key)
    trend = [run.values.get(verdict.place, {}).get(figure.key) for run in runs]
    shown = {
        "before": before,
        "now": now,
        "trend": trend,
        "beforeText": None if before is None else figure.text(before),
        "nowText": None if now is None else figure.text(now),
        "trendTexts": _at_changes(figure, trend, [run.time == baseline_time for run in runs]),
        "direction": next((each.direction for each in verdict.findings if each.subject == figure.key), None),
    }
    if before is None or now is None or not figure.change(before, now):
        return shown
    return shown | {
        "loss": figure.loss(before, now) if figure.is_judged else 0,
        "changeText": figure.change_text(before, now),
    }


def _at_changes(figure: Figure, trend: Sequence[float | None], is_baseline: Sequence[bool]) -> dict[int, str]:
    """A figure's values by run, kept only at the baseline and where they moved: on most nights most stay the same."""
    steps = enumerate(zip(trend, [None, *trend], strict=False))
    return {
        run: figure.text(value)
        for run, (value, last) in steps
        if value is not None and (value != last or is_baseline[run])
    }
