"""Reads a delimited table, in the dialect under which it best fits what the caller is looking for."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from npumake.errors import NpumakeError

LABEL_TITLE = re.compile(r"label|class|target|category", re.IGNORECASE)

Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells up to the last that holds something."""

_TABS = (("\t", True), ("\t", False))
"""Each dialect is a separator, and whether quotes enclose cells. Spreadsheets quote a TSV's cells; GLUE does not."""
_PUNCTUATION = ((",", True), (";", True), ("|", True))


@dataclass(frozen=True)
class TextTable:
    separator: str
    rows: list[Row]
    """Empty rows are left out."""
    problem: str | None = None
    """Why the text does not parse to its end in this dialect."""


def read_table(file: Path, text: str, fit: Callable[[TextTable], tuple[int, ...]], holds_prose: bool) -> TextTable:
    """Parse the text of `file` in the dialect that `fit` scores highest. The file's suffix settles a tie.

    In a table that holds prose, spaces separate no cells, and a stray quote is an error.
    """
    best = max(_candidates(file, text, holds_prose), key=lambda table: (fit(table), not table.problem))
    if best.problem:
        raise NpumakeError(f"{file}:{best.problem}\n  close each quote, and double the quotes inside it")
    return best


def _candidates(file: Path, text: str, holds_prose: bool) -> Iterator[TextTable]:
    lines = [line.rstrip(" \n") + "\n" for line in io.StringIO(text, newline=None)]
    dialects = (*_TABS, *_PUNCTUATION) if file.suffix.lower() == ".tsv" else (*_PUNCTUATION, *_TABS)
    for separator, quoted in dialects:
        if separator in text or separator == dialects[0][0]:
            yield _parse(lines, separator, quoted, strict=holds_prose)
    if not holds_prose:
        yield _parse(lines, " ", quoted=True, strict=False)
        # In a list of  name class,  a name may hold spaces without quotes.
        yield TextTable(" ", [(n, cells) for n, line in enumerate(lines, 1) if (cells := line.strip().rsplit(None, 1))])


def _parse(lines: list[str], separator: str, quoted: bool, strict: bool) -> TextTable:
    reader = csv.reader(
        lines, delimiter=separator, quotechar='"' if quoted else None, skipinitialspace=True, strict=strict
    )
    rows: list[Row] = []
    start = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if separator == "\t" and any("\t" in cell for cell in cells):
                raise csv.Error("a quote runs past the end of its cell")
            while cells and not cells[-1]:
                cells.pop()
            rows += [(start, cells)] if cells else []
            start = reader.line_num + 1
    except csv.Error as error:
        return TextTable(separator, rows, f"{start}: is not a row of a table: {error}")
    return TextTable(separator, rows)
