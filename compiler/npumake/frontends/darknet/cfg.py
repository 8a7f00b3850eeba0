"""The text of a .cfg: sections of keys and values, which remember their lines."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from npumake.errors import NpumakeError, warn
from npumake.files import read_bytes

MAX_BYTES = 1 << 20
MAX_LISTED = 30
MAX_INTEGER = 1 << 16


class CfgEntry(NamedTuple):
    line: int
    value: str


@dataclass
class Section:
    file: str
    line: int
    kind: str
    entries: dict[str, list[CfgEntry]] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    """The keys that have been asked for."""

    def text(self, key: str, default: str | None = None) -> str:
        self.read.add(key)
        if key not in self.entries:
            if default is None:
                raise self.problem(None, f"lacks {key}", f"add a line  {key}=...")
            return default
        first, *others = self.entries[key]
        if any(other.value != first.value for other in others):
            self.notice(key, f"sets {key} more than once", "the first is used, as in Darknet")
        return first.value

    def numbers(self, key: str, default: str | None = None) -> list[float]:
        text = self.text(key, default)
        try:
            numbers = [float(each) for each in text.rstrip(",").split(",")]
        except ValueError:
            numbers = [math.nan]
        if not all(abs(each) < 1e9 for each in numbers):
            raise self.problem(key, f"has {key}={text[:40]}", "write numbers, with commas between several")
        return numbers

    def number(self, key: str, default: float | None = None) -> float:
        first, *others = self.numbers(key, None if default is None else str(default))
        if others:
            raise self.problem(key, f"has {key}={self.text(key)[:40]}", "write one number, with a point for decimals")
        return first

    def integers(self, key: str, least: int, most: int, default: str | None = None) -> list[int]:
        return [self._whole(key, each, least, most) for each in self.numbers(key, default)]

    def integer(self, key: str, default: int | None = None, least: int = 1, most: int = MAX_INTEGER) -> int:
        return self._whole(key, self.number(key, default), least, most)

    def problem(self, key: str | None, what: str, remedy: str) -> NpumakeError:
        return NpumakeError(f"{self.file}:{self._line(key)}: [{self.kind}] {what}\n  {remedy}")

    def notice(self, key: str, what: str, outcome: str) -> None:
        warn(f"{Path(self.file).name}:{self._line(key)}: [{self.kind}] {what}\n  {outcome}")

    def _line(self, key: str | None) -> int:
        return self.entries[key][0].line if key in self.entries else self.line

    def _whole(self, key: str, number: float, least: int, most: int) -> int:
        if not (number.is_integer() and least <= number <= most):
            raise self.problem(key, f"has {number:g} for {key}", f"give a whole number from {least} to {most}")
        return int(number)


def read_sections(path: Path, name: str) -> list[Section]:
    """Parse a cfg file into its sections. `name` names the file in messages."""
    if path.stat().st_size > MAX_BYTES or b"\0" in (data := read_bytes(path)):
        raise NpumakeError(
            f"{name}: is not a Darknet .cfg, which is plain text of at most {MAX_BYTES:,} bytes\n"
            "  name the .cfg, not the .weights; if it is one, save it as UTF-8"
        )
    sections: list[Section] = []
    problems = []
    for number, raw in enumerate(data.splitlines(), 1):
        # Only comments hold other than ASCII, in whatever encoding their author had.
        line = re.split(r"#|^\s*;", raw.decode("utf-8-sig", errors="replace"))[0].strip().lower()
        key, equals, value = (each.strip() for each in line.partition("="))
        if header := re.fullmatch(r"\[(.*)\]", line):
            sections.append(Section(name, number, header[1].strip()[:40]))
        elif sections and key and equals:
            sections[-1].entries.setdefault(key, []).append(CfgEntry(number, value))
        elif line:
            what = "is neither a [section] nor key=value" if sections else "comes before [net]"
            problems.append(f'{name}:{number}: "{line[:40]}" {what}\n  mend it, or make it a comment with #')
    refuse(problems)
    return sections


def refuse(problems: list[str]) -> None:
    if problems:
        more = [f"and {len(problems) - MAX_LISTED} more"] * (len(problems) > MAX_LISTED)
        raise NpumakeError("\n".join(problems[:MAX_LISTED] + more))
