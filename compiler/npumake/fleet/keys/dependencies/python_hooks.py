"""Hooks that log which files, folders, modules and environment variables users' Python code touches.

Every Python that a watched step starts loads this file, so it needs only Python 3.8 and its standard library.
"""

from __future__ import annotations

import builtins
import json
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

LOG_VARIABLE = "NPUMAKE_ACCESS_LOG"
"""Names the log for the processes that a step starts. Each line is JSON: a kind of access, a path and a signature."""
ANYWHERE_ON_THE_PATH = "<python path>/"
"""Starts a path that is looked up in each folder of Python's module path."""
INSTALL_FOLDERS = ("site-packages", "dist-packages")

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_NPUMAKE = os.path.abspath(os.path.join(os.path.dirname(__file__), "../../..")) + os.sep
_stat, _import, _get_code = os.stat, builtins.__import__, SourceFileLoader.get_code
_Environment: Any = type(os.environ)
_get_variable, _variable_names = _Environment.__getitem__, _Environment.__iter__
_IMPORT_SYSTEM = ("importlib", "pkgutil", __name__)
_PATH_TESTS = ("genericpath", "pathlib", __name__)
_ENVIRONMENT_READERS = ("os", "collections.abc", "posixpath", __name__)


def is_installed(path: str) -> bool:
    return any(f"/{folder}/" in path for folder in INSTALL_FOLDERS)


def signature_or_none(path: str) -> list[int] | None:
    """The size, times and inode of a file, which change whenever it does. None if nothing is at `path`."""
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def open_kinds(flags: int) -> list[str]:
    """The kinds of access that opening a file with these flags stands for."""
    mode = flags & os.O_ACCMODE
    return ["write"] * (mode != os.O_RDONLY) + ["read"] * (mode != os.O_WRONLY)


class Hooks:
    """Logs accesses made on behalf of users' code.

    With `user_packages` None, the whole process is the user's. Otherwise the process is npumake's, and an access counts
    when the stack holds code that is not installed, or that is installed under one of these paths.
    """

    def __init__(self, log: str, user_packages: tuple[str, ...] | None) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND)
        self._whole_process, self._user_packages = user_packages is None, user_packages or ()
        self._logged: set[tuple[str, str]] = set()
        self._listed_names: dict[int, str] = {}
        """By identity, the strings that iterating over the environment gave. Looking these up only copies it."""

    def install(self) -> None:
        """Lasts until the process ends, since an audit hook cannot be removed."""
        sys.addaudithook(self._audit)
        stat = self._probing_stat
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.add(stat)  # shutil chooses its methods by these sets.
        os.stat, builtins.__import__ = stat, self._logged_import
        SourceFileLoader.get_code = _code_from_source  # type: ignore[method-assign, assignment]
        _Environment.__getitem__ = lambda environment, name: self._logged_variable(environment, name)
        _Environment.__iter__ = lambda environment: self._remembered_names(environment)
        sys.meta_path.append(self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """As the last of Python's finders, logs a module that `import_module` or `find_spec` seeks in vain."""
        if self._is_called_by_user(through=_IMPORT_SYSTEM):
            self._note_missing(name)

    def _logged_variable(self, environment: object, name: str | bytes) -> object:
        if id(name) not in self._listed_names and self._is_called_by_user(through=_ENVIRONMENT_READERS):
            self._write("variable", os.fsdecode(name))
        return _get_variable(environment, name)

    def _remembered_names(self, environment: object) -> Iterator[str]:
        self._listed_names = {id(name): name for name in _variable_names(environment)}
        return iter(self._listed_names.values())

    def _is_called_by_user(self, through: tuple[str, ...]) -> bool:
        """Whether the nearest caller outside these modules and packages is the user's code."""
        frame: FrameType | None = sys._getframe(1)
        packages = tuple(f"{each}." for each in through)
        while frame and f"{frame.f_globals.get('__name__')}.".startswith(packages):
            frame = frame.f_back
        return frame is not None and self._is_user_file(frame.f_code.co_filename)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._for_user(during_imports=True):
            for kind in open_kinds(arguments[2]):
                self._note(kind, arguments[0])
        elif event in ("os.listdir", "os.scandir") and self._for_user(during_imports=False):
            self._note("list", arguments[0] or ".")

    def _probing_stat(self, path: Any, **options: Any) -> os.stat_result:
        """Log the use of `os.stat`, since `os.path.exists` and its like raise no audit event."""
        if options.get("dir_fd") is None and self._for_user(during_imports=False):
            self._note("probe", path)
            if self._is_called_by_user(through=_PATH_TESTS):
                self._note("test", path)
        return _stat(path, **options)

    def _logged_import(self, name: str, *arguments: Any, **options: Any) -> ModuleType:
        """Importing a module that is loaded already opens no file, and neither does one that is not found."""
        caller = sys._getframe().f_back
        if not (caller and self._is_user_file(caller.f_code.co_filename)):
            return _import(name, *arguments, **options)
        try:
            module = _import(name, *arguments, **options)
        except ModuleNotFoundError as error:
            self._note_missing(error.name or name)
            raise
        self._note_namesakes(name.partition(".")[0])
        self._note("read", getattr(sys.modules.get(name, module), "__dict__", {}).get("__file__"))
        return module

    def _note_missing(self, module: str) -> None:
        stem = module.replace(".", "/")
        for start in (ANYWHERE_ON_THE_PATH, *(os.path.abspath(folder) + "/" for folder in sys.path)):
            self._write("probe", f"{start}{stem}")
            self._write("probe", f"{start}{stem}.py")

    def _note_namesakes(self, module: str) -> None:
        """Logs the places where a new file would be imported in place of this top-level module."""
        if not module or module in getattr(sys, "stdlib_module_names", ()) or ("import", module) in self._logged:
            return
        self._logged.add(("import", module))
        for folder in sys.path:
            for file in (f"{module}.py", f"{module}/__init__.py"):
                self._write("probe", path := os.path.abspath(os.path.join(folder, file)))
                if signature_or_none(path):
                    return

    def _for_user(self, during_imports: bool) -> bool:
        """The import system lists and probes every folder on the module path, which says nothing of the user's code."""
        frame: FrameType | None = sys._getframe(1)
        while frame and not self._is_user_file(frame.f_code.co_filename):
            if not during_imports and "importlib" in frame.f_code.co_filename:
                return False
            frame = frame.f_back
        return self._whole_process or frame is not None

    def _is_user_file(self, file: str) -> bool:
        return file.startswith(self._user_packages) or not _is_library_file(file)

    def _note(self, kind: str, path: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            self._write(kind, os.path.join(os.getcwd(), os.fsdecode(path)))

    def _write(self, kind: str, path: str) -> None:
        if (kind, path) not in self._logged:
            self._logged.add((kind, path))
            os.write(self._log, json.dumps([kind, path, signature_or_none(path)]).encode() + b"\n")


def _is_library_file(file: str) -> bool:
    return file.startswith(("<", _STANDARD_LIBRARY, _NPUMAKE)) or is_installed(file)


def _code_from_source(loader: SourceFileLoader, name: str) -> CodeType | None:
    """Python trusts cached bytecode whose source has the same size and time, so users' modules get none."""
    if _is_library_file(loader.path):
        return _get_code(loader, name)
    return loader.source_to_code(loader.get_data(loader.path), loader.path)
