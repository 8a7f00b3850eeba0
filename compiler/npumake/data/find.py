"""Turns folders, files and lists into an ordered list of sample files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from npumake.errors import NpumakeError, listing
from npumake.files import read_text

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
ARRAY_SUFFIXES = (".npy", ".npz")
MAX_FILES = 1_000_000
MAX_LISTING_BYTES = 256 << 20
_WHAT_TO_GIVE = "give photos, .npy or .npz files, a folder of them, or a .txt list of them"


def find_files(sources: Sequence[Path], limit: int | None = None) -> list[Path]:
    """In the order given, and by name within a folder, so that the order is the same on every machine."""
    files: list[Path] = []
    for source in sources:
        found = _in_source(source)
        if not found:
            raise NpumakeError(f"{source}: holds no samples\n  {_WHAT_TO_GIVE}")
        files += found
    return files[:limit]


def is_photo(file: Path) -> bool:
    return file.suffix.lower() in PHOTO_SUFFIXES


def class_folders(sources: Sequence[Path]) -> list[str]:
    folders = (each for source in sources if source.is_dir() for each in source.iterdir() if each.is_dir())
    return sorted({folder.name for folder in folders if not is_litter(folder.name)})


def is_litter(name: str) -> bool:
    """Hidden files, and what archivers and editors leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def read_listing(file: Path) -> str:
    """The text of a list of samples, or of their labels."""
    if file.is_file() and file.stat().st_size > MAX_LISTING_BYTES:
        raise NpumakeError(f"{file}: is over the limit of {MAX_LISTING_BYTES >> 20} MiB\n  give a part of it")
    return read_text(file)


def _is_sample(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES + ARRAY_SUFFIXES)


def _in_source(source: Path) -> list[Path]:
    if source.is_dir():
        files = []
        for file in _walk(source, frozenset()):
            files.append(file)
            if len(files) > MAX_FILES:
                raise NpumakeError(f"{source}: holds over {MAX_FILES:,} samples\n  name a smaller folder")
        return files
    if not source.exists():
        raise NpumakeError(f"{source}: does not exist\n  {_WHAT_TO_GIVE}")
    if source.suffix.lower() == ".txt":
        return _listed(source)
    if not _is_sample(source.name):
        raise NpumakeError(f"{source}: is not a kind of sample\n  {_WHAT_TO_GIVE}")
    return [source]


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Passes over litter, and links that lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise NpumakeError(f"{folder}: cannot be read: {error.strerror}\n  check its permissions") from error
    for entry in entries:
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real})
        elif _is_sample(entry.name):
            yield folder / entry.name


def _listed(file: Path) -> list[Path]:
    """One path a line, relative to the list."""
    files, missing = [], []
    for number, line in enumerate(read_listing(file).splitlines(), 1):
        written = line.strip().strip("\"'")
        if not written or written.startswith("#"):
            continue
        path = file.parent / Path(written.replace("\\", "/"))
        if _is_sample(path.name) and os.path.isfile(path):  # noqa: PTH113 (Path raises on a very long line)
            files.append(path)
        else:
            missing.append(f'line {number} ("{written[:200]}")')
    if missing:
        raise NpumakeError(
            f"{file}: no photo, .npy or .npz file is at {listing(missing, most=5)}\n"
            "  write one path a line, absolute or relative to the list's folder"
        )
    return files
