"""Class numbers for samples, from a table or from the folders that they are in."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from npumake.data.samples import Sample
from npumake.errors import NpumakeError, listing
from npumake.files import read_text

MAX_BYTES = 256 << 20
_SEPARATORS = ",;\t| "
_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0*)?")
_LABEL_TITLE = re.compile(r"label|class|target|category", re.IGNORECASE)
_FORM = "write a row for each sample, as in  cat.jpg,281"

Rows = list[tuple[int, list[str]]]


def labels_from_table(table: Path, samples: Sequence[Sample]) -> list[int]:
    """A row names a file and gives its class. A file that holds several samples has a row for each, in order."""
    if table.is_file() and table.stat().st_size > MAX_BYTES:
        raise NpumakeError(f"{table}: is over the limit of {MAX_BYTES >> 20} MiB for labels\n  check the path")
    text = read_text(table)
    files: dict[str, list[Path]] = defaultdict(list)
    for file in dict.fromkeys(sample.file for sample in samples):
        files[file.name.casefold()].append(file)
        files[file.stem.casefold()].append(file)
    # The right separator and column are those under which the most rows name a sample.
    rows, column = max(
        ((rows, column) for rows in (_rows(table, text, each) for each in _SEPARATORS) for column in range(8)),
        key=lambda reading: sum(_base(cells, reading[1]) in files for _, cells in reading[0]),
    )
    named = [(line, cells) for line, cells in rows if _base(cells, column) in files]
    if not named:
        raise NpumakeError(f"{table}: names none of the samples, such as {samples[0].file.name}\n  {_FORM}")
    label_column = _label_column(table, [cells for line, cells in rows if line < named[0][0]], named, column)

    found: dict[Path, list[int]] = defaultdict(list)
    wrong = []
    for line, cells in named:
        cell = "".join(cells[label_column : label_column + 1])
        for file in _matching(cells[column], files[_base(cells, column)], f"{table}:{line}"):
            if number := _NUMBER.fullmatch(cell):
                found[file].append(int(number[1]))
            else:
                wrong.append(f'line {line} ("{cell}")')
    if wrong:
        raise NpumakeError(f"{table}: the class is not a whole number from 0 on {listing(wrong)}\n  {_FORM}")
    if unlabelled := [s.file.name if s.row is None else str(s) for s in samples if (s.row or 0) >= len(found[s.file])]:
        raise NpumakeError(f"{table}: has no class for {listing(unlabelled)}\n  {_FORM}")
    if twice := [s.file.name for s in samples if s.row is None and len(set(found[s.file])) > 1]:
        raise NpumakeError(f"{table}: gives two different classes for {listing(twice)}\n  keep one row for each")
    return [found[sample.file][sample.row or 0] for sample in samples]


def class_folders(root: Path) -> list[str]:
    """In class order: by number where every name is one, else by name."""
    names = sorted(p.name for p in root.iterdir() if p.is_dir() and not p.name.startswith((".", "__MACOSX")))
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def labels_from_folders(root: Path, samples: Sequence[Sample]) -> list[int]:
    names = class_folders(root) if root.is_dir() else []
    numbers = {name: int(name) if all(map(str.isdecimal, names)) else index for index, name in enumerate(names)}
    tops = [sample.file.relative_to(root).parts[0] if names else "" for sample in samples]
    if loose := [str(sample.file) for sample, top in zip(samples, tops, strict=True) if top not in numbers]:
        raise NpumakeError(
            f"{root}: metric top1 needs classes, and {listing(loose, most=3)} is in no class folder\n"
            "  set evaluation.labels, or put each sample in a folder for its class"
        )
    return [numbers[top] for top in tops]


def _rows(table: Path, text: str, separator: str) -> Rows:
    reader = csv.reader((line.strip() for line in text.splitlines()), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise NpumakeError(f"{table}:{reader.line_num}: is not a table: {error}\n  {_FORM}") from error


def _base(cells: list[str], column: int) -> str:
    return cells[column].replace("\\", "/").rpartition("/")[2].casefold() if column < len(cells) else ""


def _label_column(table: Path, above: list[list[str]], named: Rows, file_column: int) -> int:
    width = max(len(cells) for _, cells in named)
    filled = [c for c in range(width) if c != file_column and any(any(row[c : c + 1]) for _, row in named)]
    numeric = [c for c in filled if any(_NUMBER.fullmatch("".join(row[c : c + 1])) for _, row in named)]
    titled = [c for c in numeric if any(_LABEL_TITLE.search("".join(row[c : c + 1])) for row in above if len(row) > 1)]
    columns = titled or numeric or filled
    if len(columns) != 1:
        what = f"{len(columns)} columns could hold" if columns else "no column holds"
        raise NpumakeError(f'{table}:{named[0][0]}: {what} the class\n  give just one column the title "label"')
    return columns[0]


def _matching(written: str, candidates: list[Path], where: str) -> Iterator[Path]:
    """Among files of one name, the one whose folders agree furthest with what the row gives."""
    parts = PurePosixPath(written.replace("\\", "/")).parts

    def agreement(file: Path) -> tuple[int, bool]:
        pairs = zip(reversed(parts[:-1]), reversed(file.parent.parts), strict=False)
        shared = [ours.casefold() == theirs.casefold() for ours, theirs in pairs]
        return [*shared, False].index(False), parts[-1] in (file.name, file.stem)

    furthest = max(map(agreement, candidates))
    best = [file for file in candidates if agreement(file) == furthest]
    if len(best) > 1 and len(parts) == 1:
        raise NpumakeError(f'{where}: "{written}" could be {listing(map(str, best))}\n  give its folder too')
    if len(best) == 1:
        yield best[0]
