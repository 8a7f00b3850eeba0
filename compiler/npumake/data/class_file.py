"""A file that gives the model's class for each name or WordNet id, so that folders and labels can go by name."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from npumake.config.document import SUFFIXES, read_document
from npumake.data.find import read_listing
from npumake.data.names import folded
from npumake.data.tables import TextTable, read_table
from npumake.errors import NpumakeError, listing, suggestion, warn

_WORDNET_ID = re.compile(r"\bn\d{8}\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,9}")
_SEPARATOR = r"[\s,;:|=]+"
_NUMBERED = (
    re.compile(rf"\{{?\W*?(?P<number>\d{{1,9}})[\"']?{_SEPARATOR}(?P<names>.*\w.*)"),
    re.compile(rf"(?P<names>.*?\w.*?){_SEPARATOR}[\"']?(?P<number>\d{{1,9}})\W*"),
)
_TITLE = re.compile(
    r"\W*((class(es)?|labels?|names?|folder|category|wnid|synsets?|index|id|words|number)[\W_]*)+", re.I
)
_DECORATION = re.compile(r"#.*|[\[\](){},;\s]*|[-=_*+|\s]{3,}")
"""A line that is no class: a comment, brackets or a rule. Any other holds a place, even one such as ???."""
_FORM = "write a line for each of the model's classes, in order, or rows such as  tabby,281"


class ClassFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._whole, self._synonyms = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
        rows = _document_rows(file) if _is_document(file) else _text_rows(file, read_listing(file))
        self._numbers = {number for number, _ in rows}
        for number, names in rows:
            words = _WORDNET_ID.sub("", names)
            for name in filter(None, map(_plain, (*_WORDNET_ID.findall(names), words, names))):
                self._whole[name].add(number)
            for name in filter(None, map(_plain, re.split(r"[,;|\t]", words))):
                self._synonyms[name].add(number)
        if not self._whole:
            raise NpumakeError(f"{file}: names no classes\n  {_FORM}")

    def check_count(self, classes: int) -> None:
        """Warn if the file numbers its classes from 0 without a gap, and yet has another count than the model."""
        if (count := len(self._numbers)) != classes and self._numbers == set(range(count)):
            warn(
                f"{self._file}: lists {count} class(es), but the model has {classes}\n"
                "  check that no line is missing or extra, which would shift the classes after it"
            )

    def number(self, name: str) -> int:
        """The class of a folder or a label. A WordNet id in its name decides, as in n02123045-tabby."""
        keys = [*map(_plain, (*_WORDNET_ID.findall(name), name, _WORDNET_ID.sub("", name)))]
        found = next((table[key] for table in (self._whole, self._synonyms) for key in keys if key in table), None)
        if not found:
            raise NpumakeError(
                f'{self._file}: has no class "{name}"\n  {suggestion(_plain(name), self._synonyms or self._whole)}'
            )
        if len(found) > 1:
            raise NpumakeError(
                f'{self._file}: "{name}" could be class {listing(map(str, sorted(found)))}\n'
                "  use its WordNet id, or give the classes different names"
            )
        return next(iter(found))


def shown_names(file: Path) -> dict[int, str]:
    """Read the names to print for classes: from JSON or YAML, or else each line of text as it stands."""
    if _is_document(file):
        return dict(_document_rows(file))
    return dict(enumerate(line.strip() for line in read_listing(file).strip().splitlines()))


def _is_document(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def _plain(name: str) -> str:
    """A name without its letter case and punctuation, so that great_white_shark is "Great white shark"."""
    return " ".join(re.findall(r"[^\W_]+", folded(name)))


def _text_rows(file: Path, text: str) -> list[tuple[int, str]]:
    places = [line.strip() for line in text.splitlines() if not _DECORATION.fullmatch(line.strip())]
    lines = [*filter(_plain, places)]
    if rows := _table_rows(file, lines):
        return rows
    for pattern in _NUMBERED:
        matches = [pattern.fullmatch(line) for line in lines]
        titles = next((n for n, each in enumerate(matches[:3]) if each), 0)
        names = [_plain(each["names"]) for each in matches if each]
        if 2 * len(set(names)) <= len(names):  # Only their numbers tell these apart, as in "grade 1" and "grade 2".
            continue
        if matches and all(matches[titles:]):
            return [(int(each["number"]), each["names"]) for each in matches[titles:] if each]
        if sum(map(bool, matches)) > 0.8 * len(lines):
            bare = (f'"{line[:40]}"' for line, each in zip(lines[titles:], matches[titles:], strict=True) if not each)
            raise NpumakeError(f"{file}: most rows have a class number, but not {listing(bare, most=3)}\n  {_FORM}")
    has_ids = [bool(_WORDNET_ID.search(line)) for line in lines]
    has_title = lines and (_TITLE.fullmatch(lines[0]) or (len(lines) > 2 and not has_ids[0] and all(has_ids[1:])))
    return list(enumerate(places[places.index(lines[0]) + 1 :] if has_title else places))


def _table_rows(file: Path, lines: list[str]) -> list[tuple[int, str]]:
    """Read a table with a column of class numbers. Among several columns of numbers, it is the one that has class 0."""
    table = read_table(file, "\n".join(lines), lambda each: (bool(_number_columns(each)),), holds_prose=False)
    columns = _number_columns(table)
    if len(columns) == len(next(iter(_body(table)), ())):  # The names are numbers themselves.
        return []
    candidates = {tuple(each) for each in columns.values() if len(columns) == 1 or 0 in each}
    if len(columns) > 1 and len(candidates) != 1:
        raise NpumakeError(
            f"{file}: the class could be in column {listing(str(each + 1) for each in columns)}\n"
            "  keep one column of numbers"
        )
    names = [",".join(cell for n, cell in enumerate(cells) if n not in columns) for cells in _body(table)]
    return [*zip(candidates.pop(), names, strict=True)] if candidates else []


def _body(table: TextTable) -> list[list[str]]:
    """The rows from the first that holds a number, after up to two of titles."""
    rows = [cells for _, cells in table.rows]
    return rows[next((n for n, cells in enumerate(rows[:3]) if any(map(_NUMBER.fullmatch, cells))), 0) :]


def _number_columns(table: TextTable) -> dict[int, list[int]]:
    if table.problem or table.separator == " ":
        return {}
    columns = enumerate(zip(*_body(table), strict=False))
    return {n: [*map(int, cells)] for n, cells in columns if all(map(_NUMBER.fullmatch, cells))}


def _document_rows(file: Path) -> list[tuple[int, str]]:
    """Read a list of names, a mapping either way round, a Transformers config or an Ultralytics dataset file."""
    is_json = file.suffix.lower() == ".json"
    try:
        document: Any = json.loads(read_listing(file)) if is_json else read_document(file).data
        for key in ("id2label", "names"):
            if isinstance(document, dict) and isinstance(document.get(key), dict | list):
                document = document[key]
        pairs = enumerate(document) if isinstance(document, list) else document.items()
        rows = [(b, a) if isinstance(b, int) and isinstance(a, str) else (int(a), b) for a, b in pairs]
        return [(number, ", ".join(names) if isinstance(names, list) else str(names)) for number, names in rows]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise NpumakeError(
            f"{file}: is not a file of classes: {error}\n  give a list of names, or names by number"
        ) from error
