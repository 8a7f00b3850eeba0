"""The plugins in force. Code looks them up when it prepares a graph, and keeps what it found."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

from npumake.errors import ConfigError, NpumakeError, warn
from npumake.plugins.authoring import Role
from npumake.plugins.loading import Definition, Plugin, load_file, load_installed
from npumake.plugins.sources import Named, installed, named_files

Table = dict[str, dict[Role, Definition]]


class Plugins:
    """The plugins in force. Installed ones load only for an operator that neither ONNX nor a named file defines."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._named = [load_file(file) for file in files]
        self._table = _table(self._named)

    @property
    def named_operators(self) -> list[str]:
        return list(self._table)

    def definitions(self, operator: str, *, standard: bool) -> dict[Role, Definition]:
        named = self._table.get(operator, {})
        if standard or named.keys() - {"shapes", "macs"}:
            return named
        return _table(self._installed, operator).get(operator, {}) | named

    def libraries(self) -> Iterator[tuple[str, Path]]:
        """Return the custom-operator libraries, each with its plugin's name."""
        yield from ((each.name, each.library) for each in self._named if each.library)
        yield from ((each.name, each.library) for each in self._installed if each.library)

    @cached_property
    def _installed(self) -> list[Plugin]:
        loaded = []
        for entry in installed():
            try:
                loaded.append(load_installed(entry))
            except NpumakeError as error:  # It may not be the one that this model needs.
                warn(str(error))
        return loaded


_ACTIVE: ContextVar[Plugins | None] = ContextVar("plugins", default=None)


@contextmanager
def activated(named: Named) -> Iterator[None]:
    """Runs the named files, and puts them in force beside the installed plugins, in this thread.

    With none named, those already in force stay so.
    """
    token = _ACTIVE.set(Plugins(files) if (files := named_files(named)) else active())
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def active() -> Plugins:
    return _ACTIVE.get() or Plugins(())


def _table(plugins: Iterable[Plugin], only: str | None = None) -> Table:
    table: Table = {}
    problems = []
    for each in (each for plugin in plugins for each in plugin.definitions if only in (None, each.operator)):
        first = table.setdefault(each.operator, {}).setdefault(each.role, each)
        if first is not each:
            problems.append(f"{each} is also defined at {first.place}\n  keep one of them")
    if problems:
        raise ConfigError("\n".join(problems))
    return table
