"""Converts the network that a user's function builds."""

import inspect
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch

from npumake.errors import NpumakeError, suggestion
from npumake.frontends.converted import Converted
from npumake.frontends.framework_errors import cause_of
from npumake.frontends.pytorch.eager import convert_module
from npumake.frontends.pytorch.weights import load_weights
from npumake.frontends.source.factory import Factory
from npumake.frontends.source.source import Source
from npumake.numerics import Array
from npumake.plugins.user_modules import UserModules


def convert(source: Source, factory: Factory) -> Converted:
    project = UserModules(factory.folders)
    with project.importable():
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
        with project.importable():  # A forward may import too.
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
    """Report an exception at the last line of the user's own code."""
    try:
        yield
    except NpumakeError:
        raise
    except (Exception, SystemExit) as error:
        frames, project = traceback.extract_tb(error.__traceback__), UserModules(factory.folders)
        own = [each for each in frames if project.holds(each.filename) or each.filename == str(factory.file)]
        lines = [f"{each.filename}:{each.lineno}" for each in own]
        cause = str(error) if isinstance(error, LookupError) else cause_of(error)
        if isinstance(error, SyntaxError):
            lines, cause = [f"{error.filename}:{error.lineno}"], error.msg
        where, remedy = (lines[-1], "mend that line") if lines else (source, "name a function that needs no arguments")
        raise NpumakeError(f"{where}: {type(error).__name__}: {cause}\n  {remedy}") from error
