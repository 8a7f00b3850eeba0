"""Names for the paths that users' code reads. They stay the same when the project moves, or is cloned elsewhere."""

import os
import sys
from pathlib import Path

from npumake.fleet.dependencies.python_hooks import ANYWHERE_ON_THE_PATH


def module_path() -> list[Path]:
    """The folders that steps import from: Python's own, without the one of the script that is running."""
    return [Path(folder).absolute() for folder in sys.path[0 if sys.flags.safe_path else 1 :] if folder]


def is_near_project(path: Path) -> bool:
    """Whether `path` is in the project's folder, or beside it as in one repository."""
    common = Path(os.path.commonpath([path, project := Path.cwd()]))
    return common == project or (len(common.parts) > 2 and not Path.home().is_relative_to(common))


def name_of(path: Path) -> str:
    """Relative to the project or to the home folder where it is near them, and otherwise absolute."""
    if is_near_project(path := tidy(path)):
        return os.path.relpath(path)
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def path_named(name: str) -> Path:
    if not name.startswith(ANYWHERE_ON_THE_PATH):
        return Path.home() / name[2:] if name.startswith("~/") else Path(name).absolute()
    paths = [folder / name.removeprefix(ANYWHERE_ON_THE_PATH) for folder in module_path()]
    return next(filter(os.path.exists, paths), paths[0])


def tidy(path: Path) -> Path:
    """Absolute and without `..`. Links stay, unless `..` follows one."""
    short = Path(os.path.abspath(path))
    return short if ".." not in path.parts or os.path.realpath(short) == os.path.realpath(path) else path.resolve()
