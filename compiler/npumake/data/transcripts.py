"""Reads what is said in each clip: from a table, from a text file for each clip, or from LibriSpeech's lists."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

from npumake.data.find import read_listing
from npumake.data.label_files import label_files, transcript_lists
from npumake.data.names import base_name, folded, mentions
from npumake.data.tables import Row, TextTable, read_table
from npumake.errors import NpumakeError, listing

_TITLE = re.compile(r"text|sentence|transcript(ion)?|label", re.IGNORECASE)
_FORM = "write a line for each clip: its name, a tab, and the text"


def read_transcripts(labels: Path | None, clips: Sequence[Path]) -> list[str]:
    """Return each clip's text. The list is empty if `labels` is None and no transcript lies beside the clips."""
    if labels and not labels.is_dir():
        found = _from_table(labels, clips)
    else:
        found = {clip: read_listing(file) for clip, file in label_files(labels, clips).items()}
        for table, listed in transcript_lists(labels, (clip for clip in clips if clip not in found)).items():
            found |= _from_table(table, listed)
    if not (labels or found):
        return []
    if missing := [clip for clip in clips if clip not in found]:
        remedy = _FORM if labels and not labels.is_dir() else "give each clip a .txt file of its own name"
        raise NpumakeError(
            f"{labels or missing[0].parent}: has no transcript for {listing((c.name for c in missing), most=5)}\n"
            f"  {remedy}"
        )
    return [found[clip] for clip in clips]


def _from_table(file: Path, clips: Sequence[Path]) -> dict[Path, str]:
    """The texts of those clips that the table names."""
    table, name_column = _table_and_name_column(file, clips)
    rows = [(line, cells) for line, cells in table.rows if len(cells) > name_column]
    places = mentions([cells[name_column] for _, cells in rows], clips, file)
    if not (named := [rows[place] for place in sorted(place for each in places.values() for place in each)]):
        return {}
    headers = [cells for line, cells in rows if line < named[0][0]]
    columns = _text_columns(file, table, headers, named, name_column)
    texts = {clip: {" ".join(rows[place][1][columns]) for place in each} for clip, each in places.items() if each}
    if twice := [clip.name for clip, each in texts.items() if len(each) > 1]:
        raise NpumakeError(f"{file}: gives two different texts for {listing(twice, most=5)}\n  keep one line for each")
    return {clip: text for clip, (text,) in texts.items()}


def _table_and_name_column(file: Path, clips: Sequence[Path]) -> tuple[TextTable, int]:
    """Read the table in the dialect under which one column names the most clips, and return that column too.

    Whole names outweigh stems, since a column of row numbers can look like the stems of 0.wav, 1.wav.
    """
    text = read_listing(file)
    names, stems = {folded(clip.name) for clip in clips}, {folded(clip.stem) for clip in clips}

    def clips_named(table: TextTable) -> list[tuple[int, int]]:
        width = max((len(cells) for _, cells in table.rows), default=1)
        columns = ({base_name(cells[n]) for _, cells in table.rows if len(cells) > n} for n in range(width))
        return [(len(each & names), len(each & stems)) for each in columns]

    lines = enumerate(io.StringIO(text, newline=None), 1)
    spaced = TextTable(" ", [(number, cells) for number, line in lines if (cells := line.strip().split(None, 1))])
    try:
        table = read_table(file, text, lambda each: max(clips_named(each)), holds_prose=True)
    except NpumakeError:
        if not any(clips_named(spaced)[0]):
            raise
        return spaced, 0
    counts = clips_named(table)
    # A comma in a spaced line's text would otherwise seem to start a column.
    return (spaced, 0) if clips_named(spaced)[0] > max(counts) else (table, counts.index(max(counts)))


def _text_columns(
    file: Path, table: TextTable, headers: Sequence[list[str]], named: Sequence[Row], name_column: int
) -> slice:
    """Find the cells that hold the text: those under a fitting title, or else all that follow the name.

    A text in the last column may hold the separator without quotes.
    """
    for header in reversed(headers):
        titled = [n for n, title in enumerate(header) if n != name_column and _TITLE.fullmatch(title)]
        if len(titled) == 1 and (column := titled[0]) == len(header) - 1:
            return slice(column, None)
        if len(titled) == 1:
            if wide := [f"line {line}" for line, cells in named if len(cells) > len(header)]:
                raise NpumakeError(
                    f"{file}: {listing(wide, most=5)}: more cells than the header has\n"
                    f"  put text that holds {table.separator!r} in double quotes"
                )
            return slice(column, column + 1)
    filled = [{n for n, cell in enumerate(cells) if cell and n != name_column} for _, cells in named]
    if len(columns := set[int]().union(*filled)) == 1:
        return slice(min(columns), min(columns) + 1)
    is_prose = table.separator in ",;" and min(map(len, filled)) <= 1
    if is_prose and min(columns, default=-1) > name_column:
        return slice(name_column + 1, None)
    what = f"{len(columns)} columns could hold the text" if columns else "no column holds the text"
    raise NpumakeError(f'{file}:{named[0][0]}: {what}\n  {_FORM}; or add a header that gives one the title "text"')
