"""A build's progress in the terminal."""

from collections.abc import Sequence
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from npumake.report import console as terminal
from npumake.report.build import STYLES, label
from npumake.report.records import StepRecord


class LiveProgress:
    """A line for each step as it ends and, on a terminal, a bar with the steps that are running."""

    def __init__(self, total: int, with_reasons: bool) -> None:
        self._with_reasons = with_reasons
        columns = (
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        )
        shown = terminal.console().is_terminal
        self._bar = Progress(*columns, console=terminal.console(), transient=True, expand=True, disable=not shown)
        self._task = self._bar.add_task("starting Snakemake", total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def update(self, ended: Sequence[StepRecord], running: Sequence[tuple[str, str | None, str]]) -> None:
        for step in ended:
            why = f": {step.reason}" if self._with_reasons and step.status != "failed" else ""
            text = terminal.plain(f"{step.seconds:6.1f} s  {label(step.model, step.target, step.stage)}{why}")
            terminal.console().print(Text.assemble((f"{step.status:7}", STYLES[step.status]), text), soft_wrap=True)
        self._bar.update(self._task, advance=len(ended))
        if running:
            self._bar.update(self._task, description=terminal.plain(", ".join(label(*each) for each in running)).plain)
