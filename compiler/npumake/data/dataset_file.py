"""An Ultralytics dataset file, such as data.yaml, which says where the photos of each split are."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from npumake.config.document import SUFFIXES, Document, read_document
from npumake.errors import ConfigError, listing

TRAIN, VALIDATION = ("train",), ("val", "valid", "validation")
"""The keys of a split. The first is the usual one."""


def is_dataset_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES[:2]


def with_splits(sources: Iterable[Path], split: tuple[str, ...]) -> tuple[Path, ...]:
    """Replace each dataset file among `sources` by the folders or lists of its `split`. Its `download` is never run."""
    return tuple(each for path in sources for each in (_split(path, split) if is_dataset_file(path) else [path]))


def _split(file: Path, names: tuple[str, ...]) -> list[Path]:
    document = read_document(file)
    keys = (
        {key.lower(): key for key, value in document.data.items() if value} if isinstance(document.data, dict) else {}
    )
    if (key := next((keys[name] for name in names if name in keys), None)) is None:
        raise ConfigError(f"{file}: has no {names[0]} split\n  add one, as in  {names[0]}: images/{names[0]}")
    written = document.data[key] if isinstance(document.data[key], list) else [document.data[key]]
    if any(isinstance(each, dict | list) for each in written):
        raise ConfigError(document.problem((key,), "is not a path", "give a folder or a .txt list, or a list of those"))
    root = str(document.data[keys["path"]]) if "path" in keys else "."
    found = []
    for each in map(str, written):
        places = list(dict.fromkeys(_places(document, key, root, each)))
        if (place := next(filter(os.path.exists, places), None)) is None:
            what = f"there is no {listing(map(str, places), most=3)}"
            raise ConfigError(document.problem((key,), what, "set  path:  to the dataset's folder, from this file"))
        found.append(place)
    return found


def _places(document: Document, key: str, root: str, written: str) -> Iterator[Path]:
    """Where a split may be, the likeliest first.

    Ultralytics takes `path` from a folder `datasets`, or from where it is run, and a file often names the folder that
    it had on another machine. Roboflow writes "../" before splits that lie beside the file.
    """
    root, written = (each.replace("\\", "/") for each in (root, written))
    for folder in (root, ".", f"../{root}", f"datasets/{root}", f"../datasets/{root}"):
        for split in (written, written.removeprefix("../")):
            yield document.file_at((key,), os.path.join(folder, split))  # noqa: PTH118 (file_at takes text)
