"""From what the user names as a model to a source whose files are all on this machine."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from npumake.config.settings import InputSetting, Llm
from npumake.errors import NpumakeError
from npumake.files import read_json
from npumake.frontends.source import transformers_folder
from npumake.frontends.source.backends import SAVED_MODEL, TRANSFORMERS_CONFIG, backend_named, backend_of
from npumake.frontends.source.factory import Factory
from npumake.frontends.source.model_files import SAVED_MODEL_FILES, Names
from npumake.frontends.source.source import Source, source_of
from npumake.graph.language import check_head
from npumake.hub import PREFIX, Fetch, HubFile, NotInRepositoryError, commit_of, fetch_first

Model = Path | HubFile | Factory
_FOLDERS = {"torch": TRANSFORMERS_CONFIG, "tf": SAVED_MODEL}
"""The file that marks a folder as one model."""


def model_named(written: str, folder: Path) -> Model:
    if written.startswith(PREFIX):
        return HubFile.parse(written)
    if Factory.is_named_by(written) and not (folder / written).exists():
        return Factory.find(written, folder)
    return folder / written


def locate(
    model: Model,
    backend: str | None,
    inputs: Mapping[str, InputSetting],
    options: Mapping[str, Any],
    sidecars: Names,
    fetch: Fetch = HubFile.fetch,
    llm: Llm | None = None,
) -> Source:
    """Find a model's files on this machine, fetching those on the hub into the hub's cache."""
    if llm:
        if isinstance(model, HubFile) and not model.file and (backend := backend or "torch") == "torch":
            with suppress(
                ValueError, AttributeError, LookupError, TypeError
            ):  # The import says what is wrong with a damaged config.
                # Before gigabytes of weights are fetched.
                check_head(model, read_json(_fetch_first(model, backend, fetch)[1]).get("architectures"))
        source = locate(model, backend, inputs, options, sidecars, fetch)
        return replace(source, passage_length=llm.passage_length)
    backend = backend and backend_named(backend).name
    weights = options.get("weights")
    weights = HubFile.parse(weights) if isinstance(weights, str) and weights.startswith(PREFIX) else weights
    if isinstance(weights, HubFile):
        options = {**options, "weights": fetch(replace(weights, file=weights.file or "model.safetensors"))[1]}
    if isinstance(model, Factory):
        return source_of(model.file, backend, inputs, options, factory=model)
    if isinstance(model, Path):
        return source_of(model, backend, inputs, options)
    found, path = _fetch_first(model, backend, fetch)
    if path.name in _FOLDERS.values():
        _fetch_folder(found, path)
        path = path.parent
    elif (kind := backend or backend_of(path).name) == "onnx":
        for name in sidecars(path):
            found.beside(name).fetch()
    elif kind == "darknet" and not weights:
        found.beside(path.with_suffix(".weights").name).fetch()
    return source_of(path, backend, inputs, options, origin=str(model))


def _fetch_first(reference: HubFile, backend: str | None, fetch: Fetch) -> tuple[HubFile, Path]:
    """Fetch a model. A bare repository means its ONNX file or, with none or another `backend`, its folder."""
    tries = [reference] if reference.file or backend in (None, "onnx") else []
    folder = PurePosixPath(reference.file or "")
    tries += [replace(reference, file=str(folder / mark)) for name, mark in _FOLDERS.items() if backend in (None, name)]
    if not tries:
        raise NpumakeError(f"{reference}: is a repository\n  name the {backend} file in it")
    return fetch_first(tries, fetch)


def _fetch_folder(mark: HubFile, path: Path) -> None:
    """Fetches the rest of the model whose folder holds `mark`, from the commit that `mark` came from."""
    mark, folder = replace(mark, revision=commit_of(path)), PurePosixPath(mark.file or "").parent
    listed = mark.repository_files()
    patterns = SAVED_MODEL_FILES if path.name == SAVED_MODEL else transformers_folder.PATTERNS
    for file in listed or ():
        if PurePosixPath(file).is_relative_to(folder):
            name = PurePosixPath("/") / PurePosixPath(file).relative_to(folder)
            if any(name.match(f"/{pattern}") for pattern in patterns):
                replace(mark, file=file).fetch()

    def find(name: str) -> Path | None:
        if listed is not None:
            return mark.beside(name).fetch()[1] if mark.beside(name).file in listed else None
        if name.endswith("config.json"):  # Offline, the cached configs are all that there can be.
            return path.parent / name if (path.parent / name).is_file() else None
        with suppress(NotInRepositoryError):
            return mark.beside(name).fetch()[1]
        return None

    if path.name == TRANSFORMERS_CONFIG:
        transformers_folder.named_files(find)
