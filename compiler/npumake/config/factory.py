"""A Python function that builds a network, and the files that it is made of. Nothing here runs any of them."""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npumake.errors import ConfigError

_WRITTEN = re.compile(r"(.+\.py|[^\W\d]\w*(?:\.[^\W\d]\w*)*):([^\W\d]\w*(?:\.[^\W\d]\w*)*)")


@dataclass(frozen=True)
class Factory:
    module: str
    function: str
    file: Path
    folders: tuple[Path, ...]
    """Where the project's own modules are found. There are none for a factory in an installed library."""

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Factory":
        return cls(data["module"], data["function"], Path(data["file"]), tuple(map(Path, data["folders"])))

    @staticmethod
    def is_named_by(written: str) -> bool:
        return bool(_WRITTEN.fullmatch(written))

    @classmethod
    def find(cls, written: str, folder: Path) -> "Factory":
        """From FILE.py:FUNCTION or MODULE:FUNCTION, looking in `folder` first."""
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

    def dependencies(self, imports: Callable[[Path], Iterable[str]]) -> tuple[dict[str, Path], set[str]]:
        """The project's modules that its import statements reach, and the libraries that those name."""
        files, libraries = {self.module: self.file}, set[str]()
        waiting = [*_with_parents(self.module)]
        seen = set(waiting)
        for name in waiting:
            if not (file := files.get(name) or _file_of(name, self.folders)):
                libraries.add(name.partition(".")[0])
                continue
            files[name] = file
            package = name.split(".")[: None if file.name == "__init__.py" else -1]
            for written in imports(file) if self.folders and file.is_file() else ():
                new = [each for each in _with_parents(_absolute(written, package)) if each not in seen]
                seen.update(new)
                waiting += new
        own = {name.partition(".")[0] for name in files} if self.folders else set()
        return files, (libraries | {self.module.partition(".")[0]}) - own - sys.stdlib_module_names


def imports_in(file: Path) -> list[str]:
    """Every name that might be a module, with the dots of a relative import before it."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return []  # Running it says what is wrong.
    names = set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            names.update(start + alias.name for alias in node.names)
    return sorted(names)


def _absolute(written: str, package: list[str]) -> str:
    name = written.lstrip(".")
    level = len(written) - len(name)
    return ".".join([*package[: len(package) - level + 1], name]) if level else name


def _with_parents(module: str) -> Iterator[str]:
    parts = module.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _file_of(module: str, folders: Sequence[Path]) -> Path | None:
    stem = module.replace(".", "/")
    files = (folder / name for folder in folders for name in (f"{stem}/__init__.py", f"{stem}.py"))
    return next((file for file in files if file.is_file()), None)
