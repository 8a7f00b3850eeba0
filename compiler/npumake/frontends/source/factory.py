"""Finds the Python function that builds a network, without running any of the user's code."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npumake.errors import ConfigError

_WRITTEN = re.compile(r"(.+\.py|[^\W\d]\w*(?:\.[^\W\d]\w*)*):([^\W\d]\w*(?:\.[^\W\d]\w*)*)")


@dataclass(frozen=True)
class Factory:
    module: str
    function: str
    file: Path
    folders: tuple[Path, ...]
    """Where the project's own modules are found. There are none for a factory in an installed library."""

    @staticmethod
    def is_named_by(written: str) -> bool:
        return bool(_WRITTEN.fullmatch(written))

    @classmethod
    def find(cls, written: str, folder: Path) -> "Factory":
        """Find the factory written as FILE.py:FUNCTION or MODULE:FUNCTION, looking in `folder` first."""
        if not (match := _WRITTEN.fullmatch(written)):
            raise ConfigError(f'"{written}" names no function\n  write FILE.py:FUNCTION or MODULE:FUNCTION')
        where, function = match.groups()
        folder = folder.absolute()
        if where.endswith(".py"):
            file = folder / Path(where.replace("\\", "/")).expanduser()
            root = next(each for each in file.parents if not (each / "__init__.py").exists())
            parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
            return cls(".".join(parts), function, file, tuple(dict.fromkeys((root, folder))))
        for root in (folder, *(Path(each).absolute() for each in sys.path)):
            if found := _file_of(where, [root]):
                is_installed = root.name in ("site-packages", "dist-packages")
                return cls(where, function, found, () if is_installed else (root,))
        raise ConfigError(
            f'there is no module "{where}"\n  put {where.replace(".", "/")}.py in {folder}, or install it'
        )

    @property
    def top_level(self) -> Path:
        """The file or the package's folder that the first part of the module's name stands for."""
        depth = self.module.count(".") + (self.file.name == "__init__.py")
        return self.file.parents[depth - 1] if depth else self.file


def _file_of(module: str, folders: Sequence[Path]) -> Path | None:
    stem = module.replace(".", "/")
    files = (folder / name for folder in folders for name in (f"{stem}/__init__.py", f"{stem}.py"))
    return next((file for file in files if file.is_file()), None)
