"""What `npumake doctor` found, as records and in the terminal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, Literal

from rich.text import Text

from npumake.report import console as terminal

VERSION = 1

State = Literal["ok", "absent", "warning", "broken"]
_STYLES = {"ok": "green", "absent": "dim", "warning": "yellow", "broken": "bold red"}


@dataclass(frozen=True)
class Check:
    area: str
    name: str
    state: State
    detail: str
    command: str | None = None
    """The shell command that mends it, where one can."""


def is_healthy(checks: Sequence[Check]) -> bool:
    return all(check.state != "broken" for check in checks)


def as_json(checks: Sequence[Check]) -> dict[str, Any]:
    return {"version": VERSION, "ok": is_healthy(checks), "checks": [*map(asdict, checks)]}


def print_checks(checks: Sequence[Check]) -> None:
    width = max(len(check.name) for check in checks)
    for area, own in groupby(checks, lambda check: check.area):
        terminal.print_line(area, "bold")
        for check in own:
            state = Text(f"{check.state:8}", _STYLES[check.state])
            line = terminal.plain(f"{check.name:{width}}  {check.detail}")
            terminal.console().print(Text.assemble("  ", state, line), soft_wrap=True)
            if check.command:
                terminal.print_line(f"{'':{width + 12}}run:  {check.command}", "cyan")
    counts = Counter[str](check.state for check in checks)
    broken = f"{counts['broken']} broken" if counts["broken"] else "nothing is broken"
    rest = [f"{counts[s]} {label}" for s, label in (("warning", "to look at"), ("absent", "absent")) if counts[s]]
    terminal.print_line("\n" + "; ".join([broken, *rest]), "bold red" if counts["broken"] else "bold green")
