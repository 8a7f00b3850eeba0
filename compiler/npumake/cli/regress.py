"""`npumake regress`: compares the last build with a baseline."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from npumake.cli import fleet_options
from npumake.report.console import print_line


def _tolerance(unit: str, what: str) -> Any:
    def checked(amount: float) -> float:
        if not 0 <= amount < math.inf:
            raise typer.BadParameter("give a number that is 0 or more")
        return amount

    return typer.Option(metavar=unit, callback=checked, help=f"How far {what}.")


def regress(
    baseline: Annotated[Path, typer.Option(help="A file that `npumake baseline` wrote. It is only read.")],
    model: fleet_options.Models = None,
    tag: fleet_options.Tags = None,
    target: fleet_options.Targets = None,
    accuracy_tolerance: Annotated[float, _tolerance("POINTS", "accuracy may fall, or the word error rate rise")] = 0.5,
    perplexity_tolerance: Annotated[float, _tolerance("PERCENT", "a language model's perplexity may rise")] = 1,
    sqnr_tolerance: Annotated[float, _tolerance("DB", "SQNR may fall")] = 1,
    latency_tolerance: Annotated[float, _tolerance("PERCENT", "estimated latency may rise")] = 2,
    npu_share_tolerance: Annotated[float, _tolerance("POINTS", "the NPU's percentage of the MACs may fall")] = 0.5,
    size_tolerance: Annotated[
        float, _tolerance("PERCENT", "a package's size, or a vendor's figure for on-chip memory, may rise")
    ] = 5,
    drift_tolerance: Annotated[float, _tolerance("PERCENT", "outputs may move on the same samples")] = 2,
    any_boundary: Annotated[bool, typer.Option("--any-boundary", help="Let the body's tensors change.")] = False,
    junit: Annotated[Path, typer.Option(help="The JUnit XML to write.")] = Path("build/junit.xml"),
    markdown: Annotated[Path, typer.Option(help="The summary to write.")] = Path("build/summary.md"),
    html: Annotated[Path, typer.Option(help="The dashboard to write.")] = Path("build/dashboard.html"),
    history: Annotated[Path, typer.Option(help="The folder of earlier runs.")] = Path("npumake-history"),
) -> None:
    """Compares the last build with a baseline: what got worse, and why. The exit status is 1 for a regression."""
    from npumake.fleet.results.last_build import last_build
    from npumake.regression.baseline import read_baseline
    from npumake.regression.findings import Tolerances
    from npumake.regression.reports import Reports
    from npumake.regression.snapshot import Snapshot
    from npumake.regression.verdicts import judge
    from npumake.report.regression.records import Comparison
    from npumake.report.regression.text import print_comparison

    reports = Reports(junit, markdown, html, history)
    reports.withdraw()
    reports.check_apart_from(baseline)
    build, recorded = Snapshot.of(last_build()), read_baseline(baseline)
    limits = {
        "accuracy": accuracy_tolerance,
        "perplexity": perplexity_tolerance,
        "wer": accuracy_tolerance,
        "sqnr": sqnr_tolerance,
        "worst_sqnr": sqnr_tolerance,
        "latency": latency_tolerance,
        "npu_latency": latency_tolerance,
        "npu_share": npu_share_tolerance,
        "size": size_tolerance,
        "sram": size_tolerance,
    }
    verdicts = judge(
        recorded, build, fleet_options.selection(model, tag, target), Tolerances(limits, drift_tolerance, any_boundary)
    )
    comparison = Comparison(verdicts, build.time, str(baseline), recorded.time, limits)
    print_comparison(comparison)
    reports.write(comparison, build, print_line)
    raise typer.Exit(1 if comparison.regressions else 0)
