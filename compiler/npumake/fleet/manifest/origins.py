"""Which file gave each of a package's settings and sources, so that a cause can name it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from npumake.config.document import Document, KeyPath
from npumake.config.named import find
from npumake.config.resources import built_in
from npumake.fleet.keys.ingredients import IngredientKind

_KEYED = ("backend", "calibration", "compile", "evaluation", "gates", "inputs", "model", "vendor")
_FILES = {
    "model file": (("model",), ("model", "path")),
    "weights file": (("model", "weights"),),
    "script": (("model", "script"),),
    IngredientKind.LABELS: (("evaluation", "labels"),),
    IngredientKind.CLASSES: (("evaluation", "classes"),),
    IngredientKind.METRIC: (("evaluation", "metric"),),
    IngredientKind.POSTPROCESS: (("evaluation", "postprocess"),),
}
"""The keys that may name each ingredient that is a file."""


def origins_of(document: Document, preset: Mapping[str, Any]) -> dict[str, str]:
    """Map dotted settings, and ingredients that are files, to files. A target's settings are under "target NAME"."""
    data = document.data
    origins = {}
    if preset:
        named = _named(document, "preset", data["preset"], ("preset",))
        origins = {".".join(map(str, path)): named for path, _ in _leaves(preset, ("compile",))}
    written = dict(_leaves({key: data[key] for key in _KEYED if key in data}, ()))
    origins |= {".".join(map(str, path)): _shown(document.location(*path).file) for path in written}
    for ingredient, paths in _FILES.items():
        for path, value in ((path, written[path]) for path in paths if isinstance(written.get(path), str)):
            file = value.rpartition(":")[0] if path[-1] in ("metric", "postprocess") else value
            if file:
                origins[ingredient] = value if "://" in value else _shown(document.file_at(path, file))
    for index, name in enumerate(data["targets"]):
        origins[f"target {find('target', name, document, ('targets', index)).stem}"] = _named(
            document, "target", name, ("targets", index)
        )
    return origins


def origins_for(origins: Mapping[str, str], target: str | None) -> dict[str, str]:
    """Those of one package, whose target's settings are under "target"."""
    own = {"target": origins[name]} if (name := f"target {target}") in origins else {}
    return {name: file for name, file in origins.items() if not name.startswith("target ")} | own


def origin_of(origins: Mapping[str, str], setting: str) -> str | None:
    """The file that gave a dotted setting, or the section that it is in."""
    parts = setting.split(".")
    return next((origins[name] for n in range(len(parts), 0, -1) if (name := ".".join(parts[:n])) in origins), None)


def _leaves(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, Mapping) and (value or not path):
        for key, each in value.items():
            yield from _leaves(each, (*path, key))
    else:
        yield path, value


def _named(document: Document, kind: str, name: str, at: KeyPath) -> str:
    if name in built_in(kind):
        return f"the {kind} {name}, named in {_shown(document.location(*at).file)}"
    return f"the {kind} {_shown(document.file_at(at, name))}"


def _shown(file: Path) -> str:
    """From the project's folder, since a baseline goes to other machines."""
    return os.path.relpath(file)
