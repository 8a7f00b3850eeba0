"""A step's dependencies, and their values now.

A dependency is an ingredient of a step's key that only running the step reveals:

| Name | Value |
|---|---|
| `file PATH` | The digest of its contents |
| `generated file PATH` | The same, for a file that the code made on finding none, and would otherwise have used |
| `folder PATH` | The digest of the names in it |
| `presence of PATH` | Whether it exists |
| `library NAME` | The installed version |
| `variable NAME` | The digest of the environment variable's value |
"""

import os
from functools import cache
from importlib import metadata
from pathlib import Path

from npumake.data.find import is_litter
from npumake.errors import NpumakeError
from npumake.files import digest_json
from npumake.fleet.keys.dependencies.places import path_named
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, Ingredients
from npumake.fleet.store.credentials import without_credentials

KINDS = {
    IngredientKind.FILE,
    IngredientKind.GENERATED,
    IngredientKind.FOLDER,
    IngredientKind.PRESENCE,
    IngredientKind.LIBRARY,
    IngredientKind.VARIABLE,
}
MISSING = "missing"
_WRITTEN_BY_NPUMAKE = ("build", "npumake.lock", "npumake-history")


def dependencies_among(recorded: Ingredients, declared: Ingredients) -> Ingredients:
    """The dependencies of a past run: those of its ingredients that the manifest does not give."""
    return {name: value for name, value in recorded.items() if name.kind in KINDS and name not in declared}


def still_hold(dependencies: Ingredients, digests: Digests) -> bool:
    return all(value_now(name, digests) == value for name, value in dependencies.items())


def value_now(dependency: Ingredient, digests: Digests) -> str:
    kind, subject = dependency
    if kind is IngredientKind.LIBRARY:
        return _version(subject)
    if kind is IngredientKind.VARIABLE:
        value = os.environ.get(subject)
        return MISSING if value is None else digest_json(ascii(without_credentials(value) if "://" in value else value))
    path = path_named(subject)
    try:
        if kind in (IngredientKind.FILE, IngredientKind.GENERATED):
            return digests.of(path) if path.is_file() else MISSING
        return _listing(path) if kind is IngredientKind.FOLDER else "present" if path.exists() else MISSING
    except (OSError, NpumakeError):
        return MISSING


def _listing(folder: Path) -> str:
    own = _WRITTEN_BY_NPUMAKE if folder == Path.cwd() else ()
    return digest_json(sorted(name for name in os.listdir(folder) if not is_litter(name) and name not in own))


@cache
def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return MISSING
