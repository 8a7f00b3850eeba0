"""Where plugins come from: files that the user names, and installed packages. Nothing here runs their code."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

from npumake.errors import ConfigError

GROUP = "npumake.plugins"
LIBRARY_SUFFIXES = frozenset((".so", ".dylib", ".dll"))

File = str | os.PathLike[str]
Named = File | Iterable[File] | None


def named_files(named: Named) -> list[Path]:
    """List plugin files once each, as absolute paths, since the system searches its own folders for a bare name."""
    paths = [named] if isinstance(named, str | os.PathLike) else named or ()
    files = dict.fromkeys(Path(each).absolute() for each in paths)
    remedy = "name a Python file (.py) or an onnxruntime operator library (.so); an installed plugin needs no naming"
    problems = [
        f"{file}: {'is not a plugin' if file.exists() else 'there is no such plugin'}\n  {remedy}"
        for file in files
        if not (file.is_file() and (is_library(file) or file.suffix.lower() == ".py"))
    ]
    if problems:
        raise ConfigError("\n".join(problems))
    return list(files)


def is_library(file: Path) -> bool:
    """Whether a plugin file is a shared library. A version may follow the suffix, as in libops.so.1."""
    return file.suffix.lower() != ".py" and not LIBRARY_SUFFIXES.isdisjoint(map(str.lower, file.suffixes))


def installed() -> list[EntryPoint]:
    return sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value))


def plugin_files(named: Sequence[Path]) -> dict[str, Path]:
    """Every file whose contents bear on a result, under names that hold no folder of this machine."""
    own = {f"{number}, {file.name}": file for number, file in enumerate(named_files(named), 1)}
    return own | _installed_files()


@cache
def _installed_files() -> dict[str, Path]:
    """List the whole of an installed plugin's top-level packages, since it may import any part of them."""
    found: dict[str, Path] = {}
    for entry in installed():
        spec, label = find_spec(entry.module.partition(".")[0]), f"{entry.name} ({entry.value})"
        if spec and spec.submodule_search_locations:
            for folder in map(Path, spec.submodule_search_locations):
                files = sorted(f for f in folder.rglob("*") if f.is_file() and f.parent.name != "__pycache__")
                found |= {f"{label}, {file.relative_to(folder).as_posix()}": file for file in files}
        elif spec and spec.origin and spec.has_location:
            found[label] = Path(spec.origin)
    return found
