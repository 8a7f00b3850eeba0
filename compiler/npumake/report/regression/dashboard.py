"""The dashboard: one offline HTML file of models × targets, with causes and trends."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from npumake.report.console import plain
from npumake.report.pages import one_file
from npumake.report.regression.figures import FIGURES, Figure
from npumake.report.regression.records import OUTCOMES, REGRESSIONS, Comparison, NightlyRun, Place, Verdict

_SCRIPTS = ("state.js", "charts.js", "overview.js", "matrix.js", "details.js", "main.js")


def render_dashboard(comparison: Comparison, runs: Sequence[NightlyRun], views: Mapping[Place, str]) -> bytes:
    """Make the dashboard's HTML.

    `runs` are oldest first. `views` are the addresses of graph views, relative to the page.
    """
    numbers = {verdict.place: number for number, verdict in enumerate(comparison.verdicts)}
    models = {verdict.model for verdict in comparison.verdicts}
    data = {
        "headline": comparison.headline,
        "time": comparison.time.isoformat(),
        "baseline": {"file": comparison.baseline, "time": comparison.baseline_time.isoformat()},
        "outcomes": [{"key": k, "label": label, "regression": k in REGRESSIONS} for k, label in OUTCOMES.items()],
        "figures": [
            {"key": key, "label": figure.label, "tolerance": _tolerance(figure, comparison)}
            for key, figure in FIGURES.items()
            if key not in ("perplexity", "npu_latency", "timing", "sram")
            or any(key in each.before or key in each.now for each in comparison.verdicts)
        ],
        "runs": [
            {
                "time": run.time.isoformat(),
                "packages": sum(model in models for model, _ in run.values),
                "failed": sum(model in models for model, _ in run.failed),
            }
            for run in runs
        ],
        "causes": [
            asdict(cause) | {"packages": [numbers[verdict.place] for verdict in verdicts]}
            for cause, verdicts in comparison.by_cause()
        ],
        "packages": [_package(verdict, runs) | {"view": views.get(verdict.place)} for verdict in comparison.verdicts],
    }
    return one_file(str(__package__), _SCRIPTS, data)


def _tolerance(figure: Figure, comparison: Comparison) -> str:
    return figure.amount_text(comparison.tolerances[figure.key]) if figure.is_judged else "is not judged"


def _package(verdict: Verdict, runs: Sequence[NightlyRun]) -> dict[str, Any]:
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
        "figures": {figure.key: _figure(figure, verdict, runs) for figure in measured},
        "failedRuns": [n for n, run in enumerate(runs) if {verdict.place, (verdict.model, None)} & run.failed],
    }


def _figure(figure: Figure, verdict: Verdict, runs: Sequence[NightlyRun]) -> dict[str, Any]:
    before, now = verdict.before.get(figure.key), verdict.now.get(figure.key)
    trend = [run.values.get(verdict.place, {}).get(figure.key) for run in runs]
    shown = {
        "before": before,
        "now": now,
        "trend": trend,
        "beforeText": None if before is None else figure.text(before),
        "nowText": None if now is None else figure.text(now),
        "trendTexts": _at_changes(figure, trend),
        "direction": next((each.direction for each in verdict.findings if each.subject == figure.key), None),
    }
    if before is None or now is None or not figure.change(before, now):
        return shown
    return shown | {
        "loss": figure.loss(before, now) if figure.is_judged else 0,
        "changeText": figure.change_text(before, now),
    }


def _at_changes(figure: Figure, trend: Sequence[float | None]) -> dict[int, str]:
    """A figure's values by run, kept only where they moved: on most nights most figures stay as they were."""
    steps = enumerate(zip(trend, [None, *trend], strict=False))
    return {run: figure.text(value) for run, (value, last) in steps if value is not None and value != last}
