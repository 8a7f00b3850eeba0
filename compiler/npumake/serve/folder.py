"""Finds the packages under a folder, and names each after its path."""

import os
from collections.abc import Iterator
from pathlib import Path

from npumake.data.find import is_litter
from npumake.errors import warn


def find_packages(folder: Path, target: str | None) -> dict[str, Path]:
    """Find the packages by name. With a `target`, only those in a folder of that name count, and names omit it."""
    found: dict[str, Path] = {}
    for file in sorted(_walk(folder, frozenset()), key=lambda file: (len(file.parts), file)):
        folders = list(file.relative_to(folder).parent.parts)
        if target and (not folders or folders.pop() != target):
            continue
        name = ".".join(folders if folders and file.stem == "model" else [*folders, file.stem])
        name = name.encode(errors="backslashreplace").decode()
        if found.setdefault(name, file) != file:
            warn(f'{file}: is not served, since {found[name]} has its name, "{name}"\n  rename one of them')
    return found


def _walk(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    """Walk the folder, following links but not their cycles, and skipping hidden folders such as the store."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        entries = [each for each in os.scandir(folder) if not is_litter(each.name)]
    except (FileNotFoundError, NotADirectoryError):  # A build is removing it.
        return
    except OSError as error:
        warn(f"{folder}: cannot be read: {error.strerror}\n  check its permissions")
        return
    for entry in entries:
        if os.path.isdir(entry):  # noqa: PTH112 (the others raise on a link that they may not follow)
            yield from _walk(folder / entry.name, above | {real})
        elif entry.name.lower().endswith(".mxq"):
            yield folder / entry.name
