"""Finds the manifests that a build is about."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from npumake.config.document import SUFFIXES, Document
from npumake.errors import ConfigError, listing, warn

USUAL_FOLDER = Path("configs/models")
_OWN_KEYS = {"extends", "model", "targets", "calibration", "evaluation", "gates", "matrix"}


def find_manifests(paths: Sequence[Path], read: Callable[[Path], Document]) -> list[Path]:
    """List the manifests at `paths`: by default in configs/models if that exists, else in the current folder."""
    files: dict[tuple[Path, str], Path] = {}
    for path in paths or [USUAL_FOLDER if USUAL_FOLDER.is_dir() else Path()]:
        if not path.exists():
            raise ConfigError(f"{path}: does not exist\n  name a manifest or a folder, or a model:  --model NAME")
        if not path.is_dir() and path.suffix.lower() not in SUFFIXES:
            raise ConfigError(f"{path}: is not a manifest, whose name ends in .yaml\n  write one:  npumake init MODEL")
        found = _in_folder(path, read) if path.is_dir() else [path]
        if not found:
            raise ConfigError(f"{path.absolute()}: holds no manifest\n  name its folder, or write one:  npumake init")
        folder = found[0].parent.resolve()
        for file in found:
            files.setdefault((folder, file.name), file)
    by_name: dict[str, list[str]] = defaultdict(list)
    for file in files.values():
        by_name[file.stem].append(str(file))
    problems = [
        f"{listing(each)}: a model's name is its file's stem, and \"{name}\" is taken\n  rename the file"
        for name, each in by_name.items()
        if len(each) > 1 or name == "report.json" or name.startswith(".")
    ]
    if problems:
        raise ConfigError("\n".join(problems))
    return list(files.values())


def _in_folder(folder: Path, read: Callable[[Path], Document]) -> list[Path]:
    """Passes over defaults, targets, presets and dataset files that lie beside the manifests."""
    names = (name for name in os.listdir(folder) if name.lower().endswith(SUFFIXES[:2]))  # noqa: PTH208 (Path is slow)
    files = [folder / name for name in sorted(names) if not name.startswith(".")]
    contents = {file: _contents(file, read) for file in files if not file.is_dir()}
    used = set(map(os.path.realpath, {path for file, data in contents.items() for path in _references(file, data)}))
    manifests = []
    for file, data in contents.items():
        if not ("model" in data and data.keys() & {"targets", "extends"}) and os.path.realpath(file) in used:
            continue
        if data and not data.keys() & _OWN_KEYS:
            warn(f"{file}: is passed over, since it has neither a model nor targets")
        else:
            manifests.append(file)
    return manifests


def _contents(file: Path, read: Callable[[Path], Document]) -> dict[str, object]:
    """Empty for a file that is wrong, which is reported when it is read as a manifest."""
    try:
        data = read(file).data
    except ConfigError:
        return {}
    return data if isinstance(data, dict) else {}


def _references(file: Path, data: dict[str, object]) -> Iterator[Path]:
    targets, matrix = data.get("targets"), data.get("matrix")
    for axis, choices in matrix.items() if isinstance(matrix, dict) else ():
        named = choices.values() if isinstance(choices, dict) else ()
        for keys in [{axis: each} for each in choices] if isinstance(choices, list) else named:
            yield from _references(file, keys) if isinstance(keys, dict) else ()
    sections = (data.get(each) for each in ("calibration", "evaluation"))
    given = [
        data.get("extends"),
        data.get("preset"),
        targets,
        *(s.get("data") for s in sections if isinstance(s, dict)),
    ]
    for written in (each for value in given for each in (value if isinstance(value, list) else [value])):
        if isinstance(written, str) and written.isprintable() and written.lower().endswith(SUFFIXES):
            yield file.parent / written.replace("\\", "/")
