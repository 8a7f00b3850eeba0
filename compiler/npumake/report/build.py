"""A build in the terminal: live progress, what went wrong, and the closing table."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from npumake.errors import NpumakeError
from npumake.report import console as terminal
from npumake.report.records import BuildReport, PackageRecord, StepRecord

_STYLES = {"built": "green", "cached": "dim", "failed": "bold red", "skipped": "yellow"}
_HEADERS = ("model", "target", "NPU share", "accuracy (float)", "SQNR", "est. latency", "size", "status")
_SHORTER = {"NPU share": "NPU", "est. latency": "est. time"}
_NUMERIC = range(2, 7)


def label(model: str, target: str | None, stage: str) -> str:
    return f"{model}/{target} {stage}" if target else f"{model} {stage}"


class LiveProgress:
    """A line for each step as it ends and, on a terminal, a bar with the steps that are running."""

    def __init__(self, total: int) -> None:
        columns = (
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        )
        shown = total > 0 and terminal.console().is_terminal
        self._bar = Progress(*columns, console=terminal.console(), transient=True, expand=True, disable=not shown)
        self._task = self._bar.add_task("starting Snakemake", total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def update(self, ended: Sequence[StepRecord], running: Sequence[str]) -> None:
        for step in ended:
            why = "" if step.status == "failed" else f": {step.reason}"
            text = terminal.plain(f"{step.seconds:6.1f} s  {label(step.model, step.target, step.stage)}{why}")
            terminal.console().print(Text.assemble((f"{step.status:7}", _STYLES[step.status]), text), soft_wrap=True)
        self._bar.update(self._task, advance=len(ended))
        if running:
            self._bar.update(self._task, description=terminal.plain(", ".join(running)).plain)


def print_plan(missing: Sequence[tuple[str, str]], wrong: Sequence[tuple[str, NpumakeError]], total: int) -> None:
    for step, why in missing:
        terminal.print_line(f"would build {step}: {why}")
    for step, problem in wrong:
        terminal.print_error(f"{step}: {problem}")
    terminal.print_line(f"{len(missing)} of {total} steps would be built")


def print_build(report: BuildReport) -> None:
    _print_once(report.steps, errors=False)
    _print_once(report.steps, errors=True)
    rows = [_row(package) for package in report.packages]
    if sum(width + 2 for width in _widths([[*map(Text, _HEADERS)], *rows])) <= terminal.console().width:
        terminal.print_table(_HEADERS, rows, numeric=_NUMERIC)
    else:
        _print_narrow(rows)
    counts = Counter(step.status for step in report.steps)
    done = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    terminal.print_line(f"{len(report.steps)} steps: {done}. The report is build/report.json")


def _print_narrow(rows: Sequence[Sequence[Text]]) -> None:
    """Each model's name gets a line of its own, so that no name or figure is broken at 80 columns."""
    headers = [Text(_SHORTER.get(header, header), "bold") for header in _HEADERS]
    widths = _widths([headers, *rows])

    def print_row(row: Sequence[Text]) -> None:
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cell.align("right" if index in _NUMERIC else "left", width)
        terminal.console().print(Text.assemble(" ", Text("  ").join(row[1:])), soft_wrap=True)

    terminal.print_line("")
    print_row(headers)
    for model, own in groupby(rows, lambda row: row[0].plain):
        terminal.print_line(model, "bold")
        for row in own:
            print_row(row)
    terminal.print_line("")


def _widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]


def _print_once(steps: Sequence[StepRecord], errors: bool) -> None:
    """A message that is the same for several targets is printed once."""
    targets: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for step in steps:
        for message in [step.reason] * (step.status == "failed") if errors else step.warnings:
            targets[step.model, step.stage, message].append(step.target or "")
    for (model, stage, message), names in targets.items():
        (terminal.print_error if errors else terminal.print_warning)(
            f"{label(model, ','.join(names), stage)}: {message}"
        )


def _row(package: PackageRecord) -> list[Text]:
    figures, metric = package.figures, package.figures.get("metric")
    cells = [
        package.model,
        package.target or "-",
        terminal.share_text(figures["npu_mac_share"]) if "npu_mac_share" in figures else "-",
        f"{metric['name']} {metric['quantized']:.1f} ({metric['float']:.1f})" if metric else "-",
        _sqnr(figures) if "sqnr_db" in figures else "-",
        f"{figures['latency_ms']:.3f} ms" if "latency_ms" in figures else "-",
        terminal.size_text(figures["bytes"]) if "bytes" in figures else "-",
    ]
    return [*map(terminal.plain, cells), Text(package.status, _STYLES[package.status])]


def _sqnr(figures: Mapping[str, Any]) -> str:
    """The first output's, and the worst output's or slice's where that is clearly lower."""
    first, worst = figures["sqnr_db"], figures["min_sqnr_db"]
    return f"{first:.1f} dB" + (f" (worst {worst:.1f})" if worst < first - 1 else "")
