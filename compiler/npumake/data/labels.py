"""Class numbers for samples: from a table, from the folders that they are in, or from beside a sentence."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from npumake.data.class_file import ClassFile
from npumake.data.find import class_folders, read_listing
from npumake.data.names import base_name, folded, mentions
from npumake.data.samples import Sample
from npumake.data.tables import LABEL_TITLE, TextTable, read_table
from npumake.errors import NpumakeError, listing

_NUMBER = re.compile(r"\d{1,9}(?![.,]000$)([.,]\d*)?(e\+?0?\d)?", re.IGNORECASE)
"""Spreadsheets write 3 as 3.0 or 3,00, and numpy.savetxt as 3.00e+00. But 1,000 could be a thousand."""
_FORM = "write a row for each sample, as in  cat.jpg,281"
_BY_NAME = "for classes by name, give the model's list of them as evaluation.classes"

Rows = dict[int, dict[int, str]]
"""By line, the cells that hold something, by column."""


def labels_from_table(table: Path, samples: Sequence[Sample], classes: ClassFile | None = None) -> list[int]:
    """Read each sample's class from rows of a file name and a class. A file of several samples has a row for each."""
    files = list(dict.fromkeys(sample.file for sample in samples))
    rows, file_column = _rows_and_file_column(table, files)
    lines = list(rows)
    places = mentions([cells.get(file_column, "") for cells in rows.values()], files, table)
    named = sorted(lines[place] for each in places.values() for place in each)
    if not named:
        raise NpumakeError(f"{table}: names none of the samples, such as {files[0].name}\n  {_FORM}; {_BY_NAME}")
    column = _label_column(table, rows, named, file_column)
    cells = {line: rows[line].get(column, "") for line in named}
    numbers = {line: number for line, cell in cells.items() if (number := _class_of(cell, classes)) is not None}
    if wrong := [f'line {line} ("{cell}")' for line, cell in cells.items() if line not in numbers]:
        raise NpumakeError(
            f"{table}: the class is not a whole number from 0 on {listing(wrong)}\n  {_FORM}; {_BY_NAME}"
        )

    found = {file: [numbers[lines[place]] for place in each] for file, each in places.items()}
    if unlabelled := [str(sample) for sample in samples if (sample.row or 0) >= len(found[sample.file])]:
        raise NpumakeError(f"{table}: has no class for {listing(unlabelled, most=3)}\n  {_FORM}")
    if twice := [s.file.name for s in samples if s.row is None and len(set(found[s.file])) > 1]:
        raise NpumakeError(f"{table}: gives two different classes for {listing(twice)}\n  keep one row for each")
    return [found[sample.file][sample.row or 0] for sample in samples]


def labels_from_sentences(samples: Sequence[Sample], classes: ClassFile | None = None) -> list[int]:
    cells = [sample.sentence.label if sample.sentence else None for sample in samples]
    if bare := [str(sample.file) for sample, cell in zip(samples, cells, strict=True) if cell is None]:
        raise NpumakeError(
            f"{listing(dict.fromkeys(bare), most=3)}: metric top1 needs one column of classes\n"
            '  give the title "label" to just one, which holds class numbers'
        )
    numbers = [_class_of(cell or "", classes) for cell in cells]
    if wrong := [f'{s} ("{cell}")' for s, cell, n in zip(samples, cells, numbers, strict=True) if n is None]:
        raise NpumakeError(
            f"{listing(wrong, most=3)}: the class is not a whole number from 0\n  number the classes; {_BY_NAME}"
        )
    return [number for number in numbers if number is not None]


def labels_from_folders(
    sources: Sequence[Path], samples: Sequence[Sample], classes: ClassFile | None = None
) -> list[int]:
    """Number each sample by its class folder: by `classes`, by names that are all numbers, or in their order."""
    names = class_folders(sources)
    numbered = all(name.isdecimal() for name in names)
    numbers = {name: int(name) if numbered else place for place, name in enumerate(names)}
    tops = [next((each.name for each in s.file.parents if each.parent in sources), "") for s in samples]
    if loose := [str(sample.file) for sample, top in zip(samples, tops, strict=True) if top not in numbers]:
        raise NpumakeError(
            f"metric top1 needs classes, but no class folder holds {listing(loose, most=3)}\n"
            "  set evaluation.labels, or put each sample in a folder for its class"
        )
    return [classes.number(top) if classes else numbers[top] for top in tops]


def _class_of(cell: str, classes: ClassFile | None) -> int | None:
    number = _class_number(cell)
    return classes.number(cell) if classes and cell and number is None else number


def _class_number(cell: str) -> int | None:
    if _NUMBER.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return int(number)
    return None


def _rows_and_file_column(table: Path, files: Sequence[Path]) -> tuple[Rows, int]:
    """Read the table in the dialect under which one column names the most files, and return that column too.

    Whole names outweigh stems, since a column of classes or of row numbers can look like the stems of 0.npy, 1.npy.
    """
    names, stems = {folded(file.name) for file in files}, {folded(file.stem) for file in files}

    def files_named(candidate: TextTable) -> list[tuple[int, int]]:
        """For each column, how many files it names in whole, and how many by their stems."""
        columns = zip_longest(*(cells for _, cells in candidate.rows if sum(map(bool, cells)) > 1), fillvalue="")
        written = ({base_name(cell) for cell in column if cell} for column in columns)
        return [(len(each & names), len(each & stems)) for each in written] or [(0, 0)]

    best = read_table(table, read_listing(table), lambda each: max(files_named(each)), holds_prose=False)
    counts = files_named(best)
    rows = best.rows if any(max(counts)) else []
    return {line: {n: cell for n, cell in enumerate(cells) if cell} for line, cells in rows}, counts.index(max(counts))


def _label_column(table: Path, rows: Rows, named: list[int], file_column: int) -> int:
    """Find the column of classes: the only one with numbers or, among several, the one with a fitting title."""
    filled = {column for line in named for column in rows[line]} - {file_column}
    numeric = {c for c in filled if any(_class_number(rows[line].get(c, "")) is not None for line in named)}
    headers = [cells for line, cells in rows.items() if line < named[0] and file_column in cells and len(cells) > 1]
    titled = {column for column in numeric if any(LABEL_TITLE.search(cells.get(column, "")) for cells in headers)}
    columns = titled or numeric or filled
    if not columns:
        raise NpumakeError(f"{table}:{named[0]}: no column holds the class\n  {_FORM}")
    if len(columns) > 1:
        raise NpumakeError(
            f"{table}:{named[0]}: {len(columns)} columns could hold the class\n"
            '  give the title "label" to just one, which holds class numbers'
        )
    return columns.pop()
