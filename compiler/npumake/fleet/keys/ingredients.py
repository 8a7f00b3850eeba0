"""What a step is told, and all that its result depends on."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from npumake.errors import NpumakeError
from npumake.files import canonical_json, digest_json
from npumake.fleet.keys.dependencies.places import name_of
from npumake.fleet.keys.dependencies.python_hooks import is_installed
from npumake.fleet.keys.dependencies.values import PLACE
from npumake.fleet.keys.digests import Digests, library_version
from npumake.hub import HubFile, commit_of

_IN_THE_HUB_CACHE = "/snapshots/"

Fetch = Callable[[HubFile], tuple[HubFile, Path]]


@dataclass
class Recipe:
    digests: Digests
    download: Fetch = HubFile.fetch
    pins: Mapping[str, str] = field(default_factory=dict)
    """Commits to take in place of the hub revisions that the manifest gives."""
    arguments: dict[str, Any] = field(default_factory=dict)
    ingredients: dict[str, str] = field(default_factory=dict)
    """Named for the person who asks why a step was rebuilt. They hold no path, so a project can move."""
    sources: dict[str, str] = field(default_factory=dict)
    """Digests by path, for the step to check."""
    revisions: dict[str, str] = field(default_factory=dict)
    """The commits that hub revisions stood for. They are no ingredient, since a commit may leave our files alone."""
    parts: list["Recipe"] = field(default_factory=list)
    """What many steps have in common, such as a folder's samples, and is digested once for them all."""
    user_code: list[Path] = field(default_factory=list)
    """The user's files and installed packages whose code the step runs. A step that has any is watched."""

    @cached_property
    def digest(self) -> str:
        """For a recipe that is complete."""
        return digest_json([self.ingredients, *(part.digest for part in self.parts)])

    def all_ingredients(self) -> dict[str, str]:
        return {name: value for each in (*self.parts, self) for name, value in each.ingredients.items()}

    def all_sources(self) -> dict[str, str]:
        return {path: digest for each in (*self.parts, self) for path, digest in each.sources.items()}

    def all_user_code(self) -> list[Path]:
        return [path for each in (*self.parts, self) for path in each.user_code]

    def add_places(self) -> None:
        """Users' code finds other files from where its own and the given ones are, so the key covers their folders."""
        folders = set(map(os.path.dirname, self.all_sources()))
        local = (folder for folder in folders if not (is_installed(f"{folder}/") or _IN_THE_HUB_CACHE in folder))
        self.ingredients[f"{PLACE}the step's files"] = digest_json(sorted(name_of(Path(each)) for each in local))

    def add_values(self, name: str, value: object) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self.add_values(f"{name}.{key}", item)
        else:
            self.ingredients[f"setting {name}"] = canonical_json(value).decode()

    def add_library(self, name: str) -> None:
        self.ingredients[f"library {name}"] = library_version(name)

    def add_file(self, name: str, source: Path | HubFile) -> str:
        """Gives the path at which the step will find it."""
        path = (self.fetch(source)[1] if isinstance(source, HubFile) else source).absolute()
        if path.is_dir():
            raise NpumakeError(f"{path}: is a folder, but the {name} must be a file\n  name the file in it")
        self.ingredients[name] = self.sources[str(path)] = self.digests.of(path)
        return str(path)

    def pinned(self, source: HubFile) -> HubFile:
        return replace(source, revision=self.pins.get(source.origin, source.revision))

    def fetch(self, source: HubFile) -> tuple[HubFile, Path]:
        """Also gives the reference as it was fetched, with its file filled in."""
        reference, path = self.download(self.pinned(source))
        self.revisions[source.origin] = commit_of(path)
        return reference, path
