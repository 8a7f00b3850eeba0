"""Turns folders, files and lists into an ordered list of sample files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path, PurePath

from npumake.data.choice import Groups, grouped_order, keep_chosen
from npumake.errors import NpumakeError, listing
from npumake.files import read_text
from npumake.hub import PREFIX, HubFile

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
CLIP_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
ARRAY_SUFFIXES = (".npy", ".npz")
TEXT_SUFFIXES = (".txt", ".tsv", ".csv")
TOKENIZER = "tokenizer.json"
MAX_FILES = 1_000_000
MAX_LISTING_BYTES = 256 << 20
_WHAT_TO_GIVE = "give photos, audio clips, .npy or .npz files, a folder of them, or a .txt list of them"
_FOR_TEXT = "sentences need a tokenize step in compile.preprocessing"
_TEXT_TO_GIVE = "give .txt files or a folder of them; the tokenize step also takes .tsv and .csv"


@dataclass(frozen=True)
class SampleFiles:
    """Sample files in the order of their sources, and by name within a folder."""

    files: list[Path]
    order: list[int]
    """Positions in `files`, of which every beginning represents the sources and their folders."""


def find_files(sources: Sequence[Path], limit: int | None = None, text: bool | None = None) -> list[Path]:
    """List all the sample files of the sources."""
    return choose_files(sources, limit, text).files


def choose_files(sources: Sequence[Path], limit: int | None = None, text: bool | None = None) -> SampleFiles:
    """List the sources' sample files, or a representative `limit` of them. The result is the same on every machine.

    `text` says whether the samples are sentences. Where that is not known yet, they are if they are nothing else.
    `limit` leaves out no text file, since a passage may take any count of them.
    """
    if text is None:
        try:
            return choose_files(sources, limit, text=False)
        except NpumakeError:
            with suppress(NpumakeError):
                return choose_files(sources, limit, text=True)
            raise
    files, groups = list[Path](), list[Groups]()
    for number, source in enumerate(sources):
        files += (found := _in_source(source, text))
        groups += _groups(found, source, number)
    order = grouped_order([file.stem for file in files], groups)
    return SampleFiles(*keep_chosen(files, islice(order, None if text else limit)))


def files_under(folder: Path) -> Iterator[Path]:
    """Every file in a folder and its subfolders, by name. Links are followed, unless they lead in a circle."""
    return (file for file in _walk(folder, frozenset()) if file.is_file())


def _groups(files: Sequence[Path], source: Path, number: int) -> list[Groups]:
    """Return each file's source and folders, named so that moving the project changes nothing."""
    if files == [source]:
        return [()]
    is_list = not source.is_dir()

    @cache
    def of_folder(folder: Path) -> Groups:
        if is_list:
            inner = () if folder.absolute() == source.parent.absolute() else (folder.absolute(),)
            return PurePath(str(number)), *inner
        return tuple(map(PurePath, (str(number), *folder.relative_to(source).parts)))

    return [of_folder(file.parent) for file in files]


def tokenizer_source(written: str) -> Path | HubFile:
    """Locate a tokenizer's file. A repository or a folder stands for the tokenizer.json in it."""
    if written.startswith(PREFIX):
        reference = HubFile.parse(written)
        return replace(reference, file=reference.file or TOKENIZER)
    return Path(written) / TOKENIZER if Path(written).is_dir() else Path(written)


def is_text(file: Path) -> bool:
    """Whether a sample file holds sentences."""
    return _is_sample(file.name, text=True)


def is_photo(file: Path) -> bool:
    return file.suffix.lower() in PHOTO_SUFFIXES


def is_clip(file: Path) -> bool:
    return file.suffix.lower() in CLIP_SUFFIXES


def are_clips(sources: Sequence[Path]) -> bool:
    """Whether the first sample that is not text is a clip. It is quick, and False if the sources cannot be read."""
    with suppress(NpumakeError):
        for source in sources:
            files = _walk(source, frozenset()) if source.is_dir() else _in_source(source, text=False)
            if first := next((each for each in files if _is_sample(each.name)), None):
                return is_clip(first)
    return False


def class_folders(sources: Sequence[Path]) -> list[str]:
    folders = (each for source in sources if source.is_dir() for each in source.iterdir() if each.is_dir())
    return sorted({folder.name for folder in folders if not is_litter(folder.name)})


def is_litter(name: str) -> bool:
    """Whether a name is that of a hidden file, or of what archivers and editors leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def read_listing(file: Path) -> str:
    """Read a list of samples or of their labels, and refuse one that is too large."""
    if file.is_file() and file.stat().st_size > MAX_LISTING_BYTES:
        raise NpumakeError(f"{file}: is over the limit of {MAX_LISTING_BYTES >> 20} MiB\n  give a part of it")
    return read_text(file)


def _is_sample(name: str, text: bool = False) -> bool:
    return name.lower().endswith(TEXT_SUFFIXES if text else PHOTO_SUFFIXES + CLIP_SUFFIXES + ARRAY_SUFFIXES)


def _in_source(source: Path, text: bool) -> list[Path]:
    remedy = _TEXT_TO_GIVE if text else f"{_WHAT_TO_GIVE}; {_FOR_TEXT}"
    if source.is_dir():
        files = list(islice((f for f in _walk(source, frozenset()) if _is_sample(f.name, text)), MAX_FILES + 1))
    elif not source.exists():
        raise NpumakeError(f"{source}: does not exist\n  check the path")
    elif _is_sample(source.name, text):
        files = [source]
    elif source.suffix.lower() == ".txt":
        files = listed_files(source)
    else:
        raise NpumakeError(f"{source}: is not a kind of sample\n  {remedy}")
    if len(files) > MAX_FILES:
        raise NpumakeError(f"{source}: holds over {MAX_FILES:,} samples\n  give a part of them")
    if not files:
        raise NpumakeError(f"{source}: holds no samples\n  {remedy}")
    return files


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Yield the files under a folder, skipping litter and links that lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise NpumakeError(f"{folder}: cannot be read: {error.strerror}\n  check its permissions") from error
    for entry in entries:
        if is_litter(entry.name):
            continue
        if os.path.isdir(entry):  # noqa: PTH112 (entry.is_dir raises on a link that leads to itself)
            yield from _walk(folder / entry.name, above | {real})
        else:
            yield folder / entry.name


def listed_files(file: Path, also_in: Path | None = None) -> list[Path]:
    """Read a list with one path a line, each relative to the list or, failing that, to `also_in`."""
    files, missing = [], []
    for number, line in enumerate(read_listing(file).splitlines(), 1):
        written = line.strip().strip("\"'")
        if not written or written.startswith("#"):
            continue
        places = (folder / written.replace("\\", "/") for folder in (file.parent, also_in) if folder)
        path = next(filter(os.path.isfile, places), None)  # Path.is_file raises on a very long line.
        if path and _is_sample(path.name):
            files.append(path)
        else:
            missing.append(f'line {number} ("{written[:200]}")')
    if missing:
        raise NpumakeError(
            f"{file}: no photo, clip, .npy or .npz file is at {listing(missing, most=5)}\n"
            f"  write one path a line, absolute or relative to the list's folder; {_FOR_TEXT}"
        )
    return files
