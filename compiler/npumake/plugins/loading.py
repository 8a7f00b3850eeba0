"""Loads a plugin's code, and finds what it defines."""

import inspect
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType
from typing import Any

from npumake.errors import NpumakeError
from npumake.plugins.authoring import MARKS, Role
from npumake.plugins.sources import is_library
from npumake.plugins.user_code import reporting, run_file


class Definition:
    """A function that a plugin has marked. Calls hold a lock, so it need not be thread-safe."""

    def __init__(self, plugin: str, role: Role, operator: str, function: Callable[..., Any]) -> None:
        self.plugin, self.role, self.operator = plugin, role, operator
        self._function, self._lock = function, threading.Lock()
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._file = code.co_filename if code else plugin
        self.place = f"{code.co_filename}:{code.co_firstlineno}" if code else plugin

    def __str__(self) -> str:
        return f"{self.place}: the {self.role} of {self.operator}"

    def results(self, node: str, inputs: Sequence[Any], attributes: Mapping[str, Any], count: int) -> list[Any]:
        """Return a plugin's result for each of a node's `count` outputs. A node may omit the operator's last ones."""
        takes = f"have it take {len(inputs)} argument(s) by position, and by name: {', '.join(attributes) or 'none'}"
        try:
            with self._lock, reporting(self._file, str(self), takes):
                returned = self._function(*inputs, **attributes)
        except NpumakeError as error:
            raise NpumakeError(f'node "{node}": {error}') from error
        results = [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) < count:
            raise self.fault(node, f"gave {len(results)} result(s) for {count} output(s)", "return one for each")
        return results[:count]

    def fault(self, node: str, what: str, remedy: str) -> NpumakeError:
        return NpumakeError(f'node "{node}": {self} {what}\n  {remedy}')


@dataclass(frozen=True)
class Plugin:
    name: str
    """A file's name without its folder, or an entry point's."""
    definitions: tuple[Definition, ...] = ()
    library: Path | None = None


def load_file(file: Path) -> Plugin:
    return Plugin(file.name, library=file) if is_library(file) else _of_module(file.name, run_file(file))


def load_installed(entry: EntryPoint) -> Plugin:
    """Load an installed plugin. Its entry point names a module, a library's path or a function that gives one."""
    with reporting("", f'the installed plugin "{entry.name}" ({entry.value})', "mend its package, or uninstall it"):
        loaded = entry.load()
        if not isinstance(loaded, ModuleType):
            return Plugin(entry.name, library=Path(os.fspath(loaded() if callable(loaded) else loaded)).absolute())
    return _of_module(entry.name, loaded)


def _of_module(name: str, module: ModuleType) -> Plugin:
    functions = {id(each): each for each in vars(module).values() if callable(each)}.values()
    marked = [(each, marks) for each in functions if isinstance(marks := getattr(each, MARKS, None), tuple)]
    if not marked:
        raise NpumakeError(
            f"{module.__file__}: defines no operator\n"
            "  mark its functions with decomposition, or with shapes and kernel, from npumake.plugins"
        )
    return Plugin(name, tuple(Definition(name, role, op, each) for each, marks in marked for role, op in marks))
