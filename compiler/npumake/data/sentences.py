"""Reads text samples: the lines of a .txt file, or the sentence column of a table."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from npumake.data.find import MAX_FILES, read_listing
from npumake.errors import NpumakeError, listing, warn

LABEL_TITLE = re.compile(r"label|class|target|category", re.IGNORECASE)
SENTENCE_TITLES = ("sentence", "sentences", "text")
MAX_TITLE_ROWS = 20
MAX_CHARACTERS = csv.field_size_limit()
_FOOTERS = ("total", "totals", "grand total")

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class Sentence:
    line: int
    texts: tuple[str, ...]
    """One, or a pair."""
    label: str | None = None
    """As written. None where the file has no one column of labels."""


def read_sentences(file: Path, columns: Sequence[str]) -> list[Sentence]:
    """`columns` are the titles to look for in a table. With none, the usual ones are."""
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
    separator, (top, header) = _header(file, text, columns)
    titles = [cell.casefold() for cell in header]
    places = _places(titles, columns)
    if len(places) != max(len(columns), 1):
        raise NpumakeError(
            f"{file}:{top}: {len(places)} columns could hold the text: {listing(header[n] for n in places)}\n"
            "  give them different titles, and name one in the tokenize step:  column: TITLE"
        )
    labelled = [n for n, title in enumerate(titles) if n not in places and LABEL_TITLE.search(title)]
    labelled = [n for n in labelled if titles[n] == "label"] or labelled
    rows = [(line, cells) for line, cells in _rows(file, text, separator) if line > top and cells != header]
    if rows and rows[-1][1][0].casefold().rstrip(":") in _FOOTERS:
        warn(f"{file}:{rows.pop()[0]}: the last row is taken for a total, not a sample\n  remove it, or move it up")
    if wide := [f"line {line}" for line, cells in rows if len(cells) > len(header)]:
        raise NpumakeError(
            f"{file}: {listing(wide, most=5)}: more cells than the header has\n"
            f"  put text that holds {separator!r} in double quotes"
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


def _header(file: Path, text: str, columns: Sequence[str]) -> tuple[str, Row]:
    """The widest of the first rows that has the titles, with its separator. The suffix settles a single column."""
    first = list(islice(((n, line) for n, line in enumerate(io.StringIO(text), 1) if line.strip()), MAX_TITLE_ROWS))
    headers = []
    for separator in "\t,;|" if file.suffix.lower() == ".tsv" else ",;\t|":
        for number, line in first:
            cells = _trimmed(next(csv.reader([line[:MAX_CHARACTERS]], delimiter=separator, skipinitialspace=True)))
            titles = [cell.casefold() for cell in cells]
            if _places(titles, columns) and all(column.casefold() in titles for column in columns):
                headers.append((separator, (number, cells)))
    if not headers:
        wanted = " and ".join(f'"{column}"' for column in columns) or '"sentence" or "text"'
        raise NpumakeError(
            f"{file}: has no header with the title {wanted}\n"
            "  add one, or name the text's column in the tokenize step:  column: TITLE"
        )
    return max(headers, key=lambda each: len(each[1][1]))


def _rows(file: Path, text: str, separator: str) -> list[Row]:
    """Spreadsheets quote the cells of a TSV file, but in data sets such as GLUE a quote is just text."""
    try:
        rows = list(_parsed(file, text, separator, quoted=True))
        if separator != "\t" or not any("\t" in cell for _, cells in rows for cell in cells):
            return rows
    except NpumakeError:
        if separator != "\t":
            raise
    return list(_parsed(file, text, separator, quoted=False))


def _parsed(file: Path, text: str, separator: str, quoted: bool) -> Iterator[Row]:
    lines, start = (line.rstrip(" \n") + "\n" for line in io.StringIO(text)), 1
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
    try:
        for row in reader:
            if cells := _trimmed(row):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise NpumakeError(
            f"{file}:{start}: is not a row of a table: {error}\n  close each quote, and double the quotes inside it"
        ) from error


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
