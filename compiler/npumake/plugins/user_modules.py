"""Imports the modules in a user's folders afresh, apart from those of any other project in this process."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from npumake.config.resources import PACKAGE

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


class UserModules:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    def holds(self, file: str | None) -> bool:
        """Whether the file is in one of the folders, and is no library's: a project often holds its environment."""
        return _is_users(file) and any(map(Path(str(file)).is_relative_to, self._folders))

    @contextmanager
    def importable(self, first: bool = True) -> Iterator[None]:
        """Within the block, the folders are on the module path: before the libraries', or after them.

        Their modules are forgotten afterwards, so neither an edit nor another project's namesake is ever missed.
        """
        hidden, folders = self._take_modules(), [str(each) for each in self._folders]
        at = 0 if first else 1 + max(n for n, each in enumerate(sys.path) if not n or not _is_users(each))
        sys.path[at:at] = folders
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        PathFinder.invalidate_caches()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for folder in folders:
                sys.path.remove(folder)
            self._take_modules()
            sys.modules.update(hidden)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader) and self.holds(spec.origin):
            spec.loader = _WithoutBytecode(name, spec.loader.path)
        return spec

    def _take_modules(self) -> dict[str, ModuleType]:
        """Removes the users' modules that have the name of one in these folders."""
        names = {each.stem for folder in self._folders for each in folder.glob("*")} - {"__main__"}
        tops = {name for name in names & sys.modules.keys() if _is_users(_location(sys.modules[name]))}
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}


def _location(module: ModuleType) -> str | None:
    return getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)


def _is_users(file: str | None) -> bool:
    path, standard = Path(file or ""), Path(str(sys.modules["os"].__file__)).parent
    is_library = not _LIBRARY_FOLDERS.isdisjoint(path.parts) or any(map(path.is_relative_to, (standard, PACKAGE)))
    return bool(file) and not is_library


class _WithoutBytecode(SourceFileLoader):
    """A loader that caches no bytecode, which Python would trust after an edit that keeps the size and time."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)
