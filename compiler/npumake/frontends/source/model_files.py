"""The files that a source consists of."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from npumake.frontends.source import transformers_folder
from npumake.frontends.source.source import Source

Names = Callable[[Path], Iterable[str]]
"""What takes a parser to find in a file. A planner remembers the answers."""

SAVED_MODEL_FILES = ("*.pb", "variables/*", "assets/*")


def model_files(source: Source, sidecars: Names) -> dict[str, Path]:
    """The files that the import reads itself, by names that hold no path. Some may be missing."""
    path = source.path
    if source.factory:
        files = {f"module {source.factory.module}": source.factory.file}
    elif path.is_dir():
        files = {f"model file {file.relative_to(path)}": file for file in _in_folder(source)}
    else:
        files = {"model file": path}
    if source.backend == "onnx" and path.is_file():
        files |= {f"sidecar {name}": path.parent / name for name in sidecars(path)}
    return files | ({"weights file": source.weights} if source.weights else {})


def _in_folder(source: Source) -> list[Path]:
    """List a model folder's files, less checkpoints, optimizer state and notes, which change apart from the model."""
    if source.backend != "torch":
        return _matching(source.path, SAVED_MODEL_FILES)

    def find(name: str) -> Path | None:
        file = source.path / (os.path.relpath(name, source.path) if Path(name).is_absolute() else name)
        return file if file.is_file() else None

    return sorted({*_matching(source.path, transformers_folder.PATTERNS), *transformers_folder.named_files(find)})


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    found = {file for pattern in patterns for file in folder.glob(pattern)}
    return sorted(file for file in found if file.is_file() and not file.name.startswith("."))
