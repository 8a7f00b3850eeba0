"""Names for the paths that users' code reads. They stay the same when the project moves, or is cloned elsewhere."""

import os
import sys
from pathlib import Path

from npumake.fleet.keys.dependencies.python_hooks import ANYWHERE_ON_THE_PATH

_CACHES = {
    "HF_HUB_CACHE": "~/.cache/huggingface/hub/",
    "HF_HOME": "~/.cache/huggingface/",
    "TORCH_HOME": "~/.cache/torch/",
    "XDG_CACHE_HOME": "~/.cache/",
}
"""The variables that move libraries' downloads, innermost first. A file there is named as if none were set."""


def module_path() -> list[Path]:
    """The folders that steps import from: Python's own, without the one of the script that is running."""
    return [Path(folder).absolute() for folder in sys.path[0 if sys.flags.safe_path else 1 :] if folder]


def is_near_project(path: Path) -> bool:
    """Whether `path` is in the project's folder, or beside it as in one repository."""
    common = Path(os.path.commonpath([path, project := Path.cwd()]))
    if common == project or Path.home().is_relative_to(common):
        return common == project
    return len(common.parts) > 2 or os.path.lexists(common / ".git")


def name_of(path: Path) -> str:
    """Relative to the project or to the home folder where it is near them, and otherwise absolute."""
    path = tidy(path)
    for usual, folder in _moved_caches():
        if path.is_relative_to(folder):
            return f"{usual}{path.relative_to(folder)}"
    if is_near_project(path):
        return os.path.relpath(path)
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def _moved_caches() -> list[tuple[str, Path]]:
    folders = {usual: Path(to).expanduser().absolute() for each, usual in _CACHES.items() if (to := os.getenv(each))}
    return [(usual, folder) for usual, folder in folders.items() if not Path.cwd().is_relative_to(folder)]


def path_named(name: str) -> Path:
    for usual, folder in _moved_caches() if name.startswith("~/") else ():
        if name.startswith(usual):
            return folder / name.removeprefix(usual)
    if not name.startswith(ANYWHERE_ON_THE_PATH):
        return Path.home() / name[2:] if name.startswith("~/") else Path(name).absolute()
    paths = [folder / name.removeprefix(ANYWHERE_ON_THE_PATH) for folder in module_path()]
    return next(filter(os.path.exists, paths), paths[0])


def tidy(path: Path) -> Path:
    """Absolute and without `..`. Links stay, unless `..` follows one."""
    short = Path(os.path.abspath(path))
    return short if ".." not in path.parts or os.path.realpath(short) == os.path.realpath(path) else path.resolve()
