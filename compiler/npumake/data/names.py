"""Matches the file names that label files give with the samples' paths."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from npumake.errors import NpumakeError, listing


def folded(name: str) -> str:
    """Fold a name's letter case and normalize its accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def base_name(written: str) -> str:
    return folded(written.replace("\\", "/").rpartition("/")[2])


def mentions(written: Sequence[str], files: Iterable[Path], source: Path) -> dict[Path, list[int]]:
    """For each file, the places in `written` that name it.

    A name may lack its suffix, and its folders may be another machine's. Where names repeat, a name and a file go
    together if neither has a partner whose folders agree further.
    """
    namesakes: dict[str, list[Path]] = defaultdict(list)
    found: dict[Path, dict[tuple[int, bool], list[int]]] = {file: defaultdict(list) for file in files}
    for file in found:
        namesakes[folded(file.name)].append(file)
        namesakes[folded(file.stem)].append(file)
    for place, name in enumerate(written):
        parts = name.replace("\\", "/").split("/")
        agreements = {file: _agreement(parts, file) for file in namesakes.get(base_name(name), [])}
        furthest = max(agreements.values(), default=(0, False))
        best = [file for file, agreement in agreements.items() if agreement == furthest]
        if len(best) == 1:
            found[best[0]][furthest].append(place)
        elif best and len(parts) == 1:
            raise NpumakeError(f'{source}: "{name}" could be {listing(map(str, best))}\n  give its folder and suffix')
    return {file: places[max(places)] if places else [] for file, places in found.items()}


def _agreement(parts: list[str], file: Path) -> tuple[int, bool]:
    """Score a match of paths: how many folders agree, from the innermost, then whether the letter case does."""
    pairs = zip(reversed(parts[:-1]), reversed(file.absolute().parent.parts), strict=False)
    same = [folded(ours) == folded(theirs) for ours, theirs in pairs]
    return [*same, False].index(False), parts[-1] in (file.name, file.stem)
