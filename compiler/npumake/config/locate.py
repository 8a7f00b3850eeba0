"""From what the user names as a model to a source whose files are all on this machine."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from npumake.config.backends import SAVED_MODEL, TRANSFORMERS_CONFIG, backend_named, backend_of
from npumake.config.factory import Factory
from npumake.config.language import check_kind
from npumake.config.model_files import SAVED_MODEL_FILES, TRANSFORMERS_FILES, TRANSFORMERS_WEIGHTS, Names
from npumake.config.settings import InputSetting, Llm
from npumake.config.source import Source, source_of
from npumake.errors import NpumakeError
from npumake.files import read_json
from npumake.hub import PREFIX, HubFile

Model = Path | HubFile | Factory
Fetch = Callable[[HubFile], tuple[HubFile, Path]]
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
    """Fetches what is on the hub into the hub's cache."""
    if llm:
        if isinstance(model, HubFile) and not model.file and (backend := backend or "torch") == "torch":
            with suppress(ValueError, AttributeError):  # The import says what is wrong with a damaged config.
                # Before gigabytes of weights are fetched.
                check_kind(model, read_json(_fetch_first(model, backend, fetch)[1]).get("model_type"))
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
        found.fetch_beside(list(sidecars(path)))
    elif kind == "darknet" and not weights:
        found.fetch_beside([path.with_suffix(".weights").name])
    return source_of(path, backend, inputs, options, origin=str(model))


def _fetch_first(reference: HubFile, backend: str | None, fetch: Fetch) -> tuple[HubFile, Path]:
    """A bare repository stands for its ONNX file or, where it has none or `backend` is another, for itself."""
    tries = [reference] if reference.file or backend in (None, "onnx") else []
    folder = PurePosixPath(reference.file or "")
    tries += [replace(reference, file=str(folder / mark)) for name, mark in _FOLDERS.items() if backend in (None, name)]
    failures = []
    for each in tries:
        try:
            return fetch(each)
        except NpumakeError as error:
            failures.append(error)
    raise failures[0] if failures else NpumakeError(f"{reference}: is a repository\n  name the {backend} file in it")


def _fetch_folder(mark: HubFile, path: Path) -> None:
    if path.name == SAVED_MODEL:
        _fetch_matching(mark, path, SAVED_MODEL_FILES)
        return
    for weights in TRANSFORMERS_WEIGHTS:
        _fetch_matching(mark, path, TRANSFORMERS_FILES + weights)
        if any(path.parent.glob(weights[0])):
            return


def _fetch_matching(mark: HubFile, path: Path, patterns: Sequence[str]) -> None:
    """From the commit that `path` is of, so that a folder is never half of one revision and half of the next."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    file = PurePosixPath(mark.file or "")
    depth = max(pattern.count("/") for pattern in patterns)
    try:
        with disable_progress_bars():
            snapshot_download(
                mark.repository,
                revision=path.parents[len(file.parts) - 1].name,
                allow_patterns=[str(file.parent / pattern) for pattern in patterns],
                ignore_patterns=str(file.parent / ("*/" * (depth + 1) + "*")),  # The hub's * also matches a slash.
            )
    except Exception as error:  # The hub's client and its HTTP library share no narrower base.
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        raise NpumakeError(
            f"{replace(mark, file=None)}: cannot be fetched: {cause}\n  check the network and your access to it"
        ) from error
