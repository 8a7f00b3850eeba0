"""Converts the network that a user's function builds."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from npumake.config.factory import Factory, imports_in
from npumake.config.source import Source
from npumake.errors import NpumakeError, suggestion
from npumake.frontends.converted import Converted
from npumake.frontends.framework_errors import cause_of
from npumake.frontends.pytorch.eager import convert_module
from npumake.frontends.pytorch.weights import load_weights
from npumake.numerics import Array


def convert(source: Source, factory: Factory) -> Converted:
    with _importable(factory):
        # Weights that nothing loads must be the same in every build.
        with torch.random.fork_rng([]), _reporting(source, factory):
            torch.manual_seed(0)
            module = _function(factory)()
        if source.weights and isinstance(module, torch.nn.Module):
            load_weights(module, source.weights, str(source))
        converted = convert_module(source, module, source.inputs)
    if not (reference := converted.reference):
        return converted

    def run(feeds: Mapping[str, Array]) -> Mapping[str, Array]:
        with _importable(factory):  # A forward may import too.
            return reference.run(feeds)

    return replace(converted, reference=replace(reference, run=run))


def _function(factory: Factory) -> Any:
    module = import_module(factory.module)
    try:
        return attrgetter(factory.function)(module)
    except AttributeError as error:
        own = [name for name, value in vars(module).items() if callable(value) and inspect.getmodule(value) is module]
        remedy = suggestion(factory.function, own) if own else "define it there"
        raise NpumakeError(f'{factory.file}: has no function "{factory.function}"\n  {remedy}') from error


@contextmanager
def _reporting(source: Source, factory: Factory) -> Iterator[None]:
    """At the last line of the user's own code."""
    try:
        yield
    except NpumakeError:
        raise
    except (Exception, SystemExit) as error:
        own = {str(file) for file in factory.dependencies(imports_in)[0].values()}
        lines = [f"{f.filename}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__) if f.filename in own]
        cause = str(error) if isinstance(error, LookupError) else cause_of(error)
        if isinstance(error, SyntaxError):
            lines, cause = [f"{error.filename}:{error.lineno}"], error.msg
        where, remedy = (lines[-1], "mend that line") if lines else (source, "name a function that needs no arguments")
        raise NpumakeError(f"{where}: {type(error).__name__}: {cause}\n  {remedy}") from error


@contextmanager
def _importable(factory: Factory) -> Iterator[None]:
    """The project's modules are read afresh and then forgotten, so neither an edit nor a namesake is missed."""
    files = factory.dependencies(imports_in)[0] if factory.folders else {}
    tops = {name.partition(".")[0] for name in files}

    def forget() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}

    hidden, path, finder = forget(), sys.path[:], _Finder(files)
    sys.path[:0] = map(str, factory.folders)
    sys.meta_path.insert(0, finder)
    PathFinder.invalidate_caches()
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = path
        forget()
        sys.modules.update(hidden)


class _Finder:
    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        file = self._files.get(name)
        return spec_from_file_location(name, file, loader=_Uncached(name, str(file))) if file else None


class _Uncached(SourceFileLoader):
    """Python would write bytecode into the project, and trust it after an edit that keeps the size and the time."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)
