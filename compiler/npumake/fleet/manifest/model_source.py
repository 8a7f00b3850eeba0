"""The `model` of a manifest: a file, a folder, a hub reference, a PyTorch factory or a script."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npumake.config.document import Document, KeyPath
from npumake.config.settings import source_at
from npumake.errors import ConfigError, listing
from npumake.frontends.source.factory import Factory
from npumake.frontends.source.locate import Model
from npumake.hub import PREFIX, HubFile

_KINDS = ("path", "factory", "script")


@dataclass(frozen=True)
class Script:
    file: Path
    args: tuple[str, ...]
    folder: Path
    """Where it runs: beside the manifest."""


@dataclass(frozen=True)
class ModelSource:
    model: Model | Script
    backend: str | None
    inputs: Mapping[str, Any]
    options: Mapping[str, Any]
    reads: tuple[Path | HubFile, ...]
    """The files that the script or the factory is said to read."""


def read_model(document: Document, manifest: Path) -> ModelSource:
    data, given = document.data, document.data["model"]
    if isinstance(given, str):
        model = _named(document, ("model",), given)
        return ModelSource(model, data.get("backend"), data.get("inputs", {}), {}, ())
    options = {key: value for key, value in given.items() if key not in (*_KINDS, "inputs", "args")}
    if "weights" in options:
        options["weights"] = source_at(document, ("model", "weights"), options["weights"])
    reads = (source_at(document, ("model", "inputs", i), each) for i, each in enumerate(given.get("inputs", [])))
    return ModelSource(_model(document, manifest), data.get("backend"), data.get("inputs", {}), options, tuple(reads))


def _model(document: Document, manifest: Path) -> Model | Script:
    given = document.data["model"]
    if len(kinds := [kind for kind in _KINDS if kind in given]) != 1:
        what = f"has both {' and '.join(kinds)}" if kinds else "does not say where the model is"
        raise ConfigError(document.problem(("model",), what, f"give one of {listing(_KINDS)}"))
    at, written = ("model", kinds[0]), given[kinds[0]]
    if kinds == ["script"]:
        return Script(document.file_at(at, written), tuple(map(str, given.get("args", []))), manifest.parent)
    model = _factory(document, at, written) if kinds == ["factory"] else _named(document, at, written)
    for key in given.keys() & ({"args"} if isinstance(model, Factory) else {"args", "inputs"}):
        remedy = "remove it" if key == "args" else "the sizes of the model's inputs go under  inputs:  at the top level"
        raise ConfigError(document.problem(("model", key), "is for a script", remedy))
    return model


def _named(document: Document, at: KeyPath, written: str) -> Model:
    if not written.startswith(PREFIX) and Factory.is_named_by(written) and not document.file_at(at, written).exists():
        return _factory(document, at, written)
    return source_at(document, at, written)


def _factory(document: Document, at: KeyPath, written: str) -> Factory:
    try:
        return Factory.find(written, document.location(*at).file.parent)
    except ConfigError as error:
        raise ConfigError(document.problem(at, *str(error).split("\n  ", 1))) from error
