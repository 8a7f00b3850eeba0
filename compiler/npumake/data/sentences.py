"""Reads text samples: the lines of a .txt file, or the sentence column of a table."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npumake.data.find import MAX_FILES, read_listing
from npumake.data.tables import LABEL_TITLE, Row, TextTable, read_table
from npumake.errors import NpumakeError, listing, warn

SENTENCE_TITLES = ("sentence", "sentences", "text")
MAX_TITLE_ROWS = 20
MAX_CHARACTERS = csv.field_size_limit()
_FOOTERS = ("total", "totals", "grand total")


@dataclass(frozen=True)
class Sentence:
    line: int
    texts: tuple[str, ...]
    """One sentence, or a pair."""
    label: str | None = None
    """The label's cell, or None unless the file has exactly one column of labels."""


def read_sentences(file: Path, columns: Sequence[str]) -> list[Sentence]:
    """Read a file's sentences. `columns` are the titles of a table's text columns, by default `SENTENCE_TITLES`."""
    text = io.StringIO(read_listing(file), newline=None).read()
    if text.count("\n") > MAX_FILES:
        raise NpumakeError(f"{file}: has over {MAX_FILES:,} lines\n  give a part of it")
    if file.suffix.lower() != ".txt":
        sentences = _from_table(file, text, columns)
    else:
        sentences = [Sentence(n, (line.strip(),)) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if long := [f"line {each.line}" for each in sentences if max(map(len, each.texts)) > MAX_CHARACTERS]:
        raise NpumakeError(f"{file}: {listing(long)}: is over {MAX_CHARACTERS:,} characters\n  write one sample a line")
    return sentences


def _from_table(file: Path, text: str, columns: Sequence[str]) -> list[Sentence]:
    table = read_table(file, text, lambda each: (len(_header(each, columns)[1]),), holds_prose=True)
    top, header = _header(table, columns)
    if not header:
        wanted = " and ".join(f'"{column}"' for column in columns) or '"sentence" or "text"'
        raise NpumakeError(
            f"{file}: has no header with the title {wanted}\n"
            "  add one, or name the text's column in the tokenize step:  column: TITLE"
        )
    titles = [cell.casefold() for cell in header]
    places = _places(titles, columns)
    if len(places) != max(len(columns), 1):
        raise NpumakeError(
            f"{file}:{top}: {len(places)} columns could hold the text: {listing(header[n] for n in places)}\n"
            "  give them different titles, and name one in the tokenize step:  column: TITLE"
        )
    labelled = [n for n, title in enumerate(titles) if n not in places and LABEL_TITLE.search(title)]
    labelled = [n for n in labelled if titles[n] == "label"] or labelled
    rows = [(line, cells) for line, cells in table.rows if line > top and cells != header]
    if rows and rows[-1][1][0].casefold().rstrip(":") in _FOOTERS:
        warn(f"{file}:{rows.pop()[0]}: the last row is taken for a total, not a sample\n  remove it, or move it up")
    if wide := [f"line {line}" for line, cells in rows if len(cells) > len(header)]:
        raise NpumakeError(
            f"{file}: {listing(wide, most=5)}: more cells than the header has\n"
            f"  put text that holds {table.separator!r} in double quotes"
        )
    sentences = []
    for line, cells in rows:
        cells += [""] * (len(header) - len(cells))
        label = cells[labelled[0]] if len(labelled) == 1 else None
        sentences.append(Sentence(line, tuple(cells[n] for n in places), label))
    if empty := [f"line {each.line}" for each in sentences if not all(each.texts)]:
        raise NpumakeError(f"{file}: {listing(empty, most=5)}: the text is empty\n  fill in or remove each such row")
    return sentences


def _places(titles: Sequence[str], columns: Sequence[str]) -> list[int]:
    wanted = [column.casefold() for column in columns] or SENTENCE_TITLES
    return [n for each in wanted for n, title in enumerate(titles) if title == each]


def _header(table: TextTable, columns: Sequence[str]) -> Row:
    """Return the widest of the first rows that has the wanted titles, or a row with no cells."""

    def has_titles(row: Row) -> bool:
        titles = [cell.casefold() for cell in row[1]]
        return bool(_places(titles, columns)) and all(column.casefold() in titles for column in columns)

    return max(filter(has_titles, table.rows[:MAX_TITLE_ROWS]), key=lambda row: len(row[1]), default=(0, []))
