"""Derives all that a step's result depends on from its spec, field by field."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import Field, asdict, dataclass, field, fields, is_dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from npumake.config.settings import Settings
from npumake.config.target import Target
from npumake.errors import NpumakeError
from npumake.files import canonical_json, digest_json
from npumake.fleet.keys.code import file_of, modules_reached
from npumake.fleet.keys.dependencies.places import name_of
from npumake.fleet.keys.dependencies.python_hooks import is_installed
from npumake.fleet.keys.digests import Digests, library_version
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, Ingredients, by_name
from npumake.version import __version__

_IN_THE_HUB_CACHE = "/snapshots/"


@dataclass
class KeyInputs:
    """The ingredients of a key, and the files that they were read from."""

    digests: Digests
    ingredients: Ingredients = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """Digests by path, for the step to check."""
    user_code: list[Path] = field(default_factory=list)
    """The user's files and installed packages whose code the step runs. A step that has any is watched."""
    modules: list[str] = field(default_factory=list)
    """Modules of npumake that are imported by name, such as a front end."""
    code: dict[str, str] = field(default_factory=dict)
    """The digest of each module of npumake that the step can run."""
    parts: list["KeyInputs"] = field(default_factory=list)
    """What many steps have in common, such as a folder's samples, and is digested once for them all."""

    @cached_property
    def digest(self) -> str:
        """The digest of all the ingredients. Nothing may be added once it is read."""
        return digest_json([by_name(self.ingredients), *(part.digest for part in self.parts)])

    def all_ingredients(self) -> Ingredients:
        merged: Ingredients = {}
        for each in (*self.parts, self):
            merged |= each.ingredients
        return merged

    def all_sources(self) -> dict[str, str]:
        return {path: digest for each in (*self.parts, self) for path, digest in each.sources.items()}

    def all_user_code(self) -> list[Path]:
        return [path for each in (*self.parts, self) for path in each.user_code]

    def add_setting(self, name: str, value: object) -> None:
        """Add a JSON value. A mapping or a dataclass gives one ingredient for each of its leaves."""
        if is_dataclass(value) and not isinstance(value, type):
            value = asdict(value)
        if isinstance(value, dict):
            for key, item in value.items():
                self.add_setting(f"{name}.{key}", item)
        else:
            self.ingredients[Ingredient(IngredientKind.SETTING, name)] = canonical_json(value).decode()

    def add_library(self, name: str) -> None:
        self.ingredients[Ingredient(IngredientKind.LIBRARY, name)] = library_version(name)

    def add_file(self, ingredient: Ingredient, file: Path) -> None:
        if (path := file.absolute()).is_dir():
            raise NpumakeError(f"{path}: is a folder, but the {ingredient} must be a file\n  name the file in it")
        self.ingredients[ingredient] = self.sources[str(path)] = self.digests.of(path)


class KeyedInput(ABC):
    """A field of a spec that stands for files. Their contents go in the key, and their paths stay out."""

    @abstractmethod
    def add_to(self, key: KeyInputs) -> None:
        """Add everything through which this input can bear on a result."""


def keyed_as(setting: Ingredient) -> Any:
    """Declare a spec's field that has this name in the key, in place of its own."""
    return field(metadata={"setting": setting.subject})


@dataclass(frozen=True)
class Tools:
    """The code that does a step's work."""

    modules: tuple[str, ...] = ()
    """These, and all that they import, short of `never_runs`."""
    never_runs: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    vendor_versions: tuple[tuple[str, str], ...] = ()
    """A vendor's packages with their versions. They may be in another environment."""


class KeyDeriver:
    """Derives the keys of one plan. An input that many specs share is read once, and equal specs share a result."""

    def __init__(self, digests: Digests) -> None:
        self._digests, self._tools = digests, cache(self._new_tools)
        self._parts: dict[int, tuple[object, KeyInputs]] = {}
        self._keys: dict[object, KeyInputs] = {}

    def derive(self, spec: Any, tools: Tools) -> KeyInputs:
        """The inputs of the dataclass `spec`, and of the `tools` that it is given to."""
        key = KeyInputs(self._digests)
        for each in fields(spec):
            self._add_field(key, each, getattr(spec, each.name))
        if (known := (tools, *map(id, key.parts), *key.ingredients.items())) not in self._keys:
            self._keys[known] = self._completed(key, tools)
        return self._keys[known]

    def _completed(self, key: KeyInputs, tools: Tools) -> KeyInputs:
        by_name_alone = (name for part in key.parts for name in part.modules)
        key.parts.append(self._tools(replace(tools, modules=(*tools.modules, *by_name_alone))))
        key.code = key.parts[-1].code
        if key.all_user_code():  # It finds other files from where its own and the given ones are.
            folders = set(map(os.path.dirname, key.all_sources()))
            local = (Path(each) for each in folders if not (is_installed(f"{each}/") or _IN_THE_HUB_CACHE in each))
            key.ingredients[Ingredient(IngredientKind.PLACE, "the step's files")] = digest_json(
                sorted(map(name_of, local))
            )
        return key

    def _add_field(self, key: KeyInputs, declared: Field[Any], value: object) -> None:
        if isinstance(value, KeyedInput | Settings | Target):
            if id(value) not in self._parts:
                self._parts[id(value)] = value, self._new_part(value)  # Holding it keeps its id its own.
            key.parts.append(self._parts[id(value)][1])
        elif value is not None:
            key.add_setting(declared.metadata.get("setting", declared.name), value)

    def _new_part(self, value: KeyedInput | Settings | Target) -> KeyInputs:
        part = KeyInputs(self._digests)
        if isinstance(value, Settings):
            values = value.to_data()  # With defaults filled in, so that writing a default out rebuilds nothing.
            if tokenizer := values.pop("tokenizer", None):
                part.add_file(Ingredient(IngredientKind.TOKENIZER), Path(tokenizer))
            part.add_setting("compile", values)
        elif isinstance(value, Target):
            part.add_setting("target", asdict(value))
        else:
            value.add_to(part)
        return part

    def _new_tools(self, tools: Tools) -> KeyInputs:
        part = KeyInputs(self._digests, {Ingredient(IngredientKind.LIBRARY, "npumake"): __version__})
        folders: dict[str, dict[str, str]] = defaultdict(dict)
        for module in sorted(modules_reached(tools.modules, tools.never_runs)):
            part.code[module] = folders[module.rpartition("/")[0] or module][module] = self._digests.of(file_of(module))
        part.ingredients |= {
            Ingredient(IngredientKind.CODE, folder): digest_json(own) for folder, own in folders.items()
        }
        for name in tools.libraries:
            part.add_library(name)
        part.ingredients |= {Ingredient(IngredientKind.LIBRARY, name): each for name, each in tools.vendor_versions}
        return part
