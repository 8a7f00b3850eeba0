"""What to import: where the model is, its backend, and what the user says about it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npumake.config.document import Document, Location
from npumake.config.schema import validate
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, listing
from npumake.frontends.source.backends import BACKENDS, SAVED_MODEL, backend_named, backend_of
from npumake.frontends.source.factory import Factory


@dataclass(frozen=True)
class Nms:
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    max_detections: int = 100


@dataclass(frozen=True)
class Source:
    backend: str
    path: Path
    """The model's file or folder; for a factory, its Python file."""
    inputs: Mapping[str, InputSetting] = field(default_factory=dict)
    factory: Factory | None = None
    weights: Path | None = None
    """For a factory, where it names any. For Darknet, always."""
    outputs: tuple[str, ...] = ()
    signature: str | None = None
    decode: bool = False
    """Whether Darknet's heads are decoded to boxes and scores. It is true wherever `nms` is set."""
    nms: Nms | None = None
    trust_remote_code: bool = False
    passage_length: int | None = None
    """Set for a language model that is to have a KV cache: the tokens that its imported graph takes."""
    origin: str | None = None
    """What the user calls the model, where `path` is in a cache or a temporary folder."""

    def __str__(self) -> str:
        """Name the source in messages."""
        return self.origin or (f"{self.path}:{self.factory.function}" if self.factory else str(self.path))

    @property
    def label(self) -> str:
        """The source's name without its folder, for messages that are stored with a result."""
        return self.origin or Path(str(self)).name


@dataclass(frozen=True)
class InMemory(Source):
    """A PyTorch network that a Python caller holds. It has no file, so no manifest can name it."""

    module: Any = None
    examples: Any = None
    """The arguments of one call: a tensor, a tuple, or a dict by name."""
    decoder_alone: bool = False
    """Whether an encoder-decoder is to take its encoder's result as an input."""
    open_axes: "OpenAxes | None" = None


@dataclass(frozen=True)
class OpenAxes:
    """Asks that a network take fewer tokens than it is compiled for."""

    axes: Mapping[str, int]
    """The token axis of each example that has one."""
    mask: str | None
    """The example that hides padding, if the caller has named it."""
    least_length: int
    """The package is to take at least so many tokens, if the network can."""
    takes_embeddings: bool
    """Whether to start after a Transformers model's embedding layer."""


def in_memory(
    module: object,
    examples: object,
    backend: str | None,
    inputs: Mapping[str, InputSetting],
    options: Mapping[str, Any],
) -> InMemory:
    name = type(module).__name__
    if not any(each.__module__.partition(".")[0] == "torch" for each in type(module).__mro__):
        raise ConfigError(f"the model is a {name}\n  give a path, or a PyTorch module; save any other model to a file")
    if backend not in (None, "torch", "torchscript") or options:
        unused = listing(f'"{key}"' for key in options) or f"the {backend} backend"
        raise ConfigError(f"{name}: a PyTorch module has no use for {unused}\n  remove it")
    return InMemory(backend or "torch", Path(), inputs, origin=name, module=module, examples=examples)


def checked_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Validate model options from the command line or Python, which no manifest's schema has seen."""
    written = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in (options or {}).items()}
    if written:
        validate(Document(written, {(): Location(Path("<model options>"), 1)}), "model_options")
    return written


def source_of(
    path: Path,
    backend: str | None = None,
    inputs: Mapping[str, InputSetting] | None = None,
    options: Mapping[str, Any] | None = None,
    factory: Factory | None = None,
    origin: str | None = None,
) -> Source:
    """Describe a model. `options` are validated keys of `model:`, with `weights` as a path on this machine."""
    name = backend_named(backend).name if backend else "torch" if factory else backend_of(path).name
    written = {key: value for key, value in (options or {}).items() if value is not None}
    if name == "tf" and path.name == SAVED_MODEL:
        path = path.parent
    if name == "darknet":
        written.setdefault("weights", path.with_suffix(".WEIGHTS" if path.suffix.isupper() else ".weights"))
    nms = written.get("nms", False)
    source = Source(
        name,
        path,
        inputs or {},
        factory,
        weights=Path(written["weights"]) if "weights" in written else None,
        outputs=tuple([written["outputs"]] if isinstance(written.get("outputs"), str) else written.get("outputs", ())),
        signature=written.get("signature"),
        decode=written.get("decode", nms is not False),
        nms=None if nms is False else Nms() if nms is True else Nms(**nms),
        trust_remote_code=written.get("trust_remote_code", False),
        origin=origin,
    )
    if problems := [f"{source}: {problem}" for problem in _unused(source, written)]:
        raise ConfigError("\n".join(problems))
    return source


def _unused(source: Source, written: Iterable[str]) -> Iterable[str]:
    for key in written:
        if key not in BACKENDS[source.backend].options:
            users = listing(backend.name for backend in BACKENDS.values() if key in backend.options)
            yield f'the {source.backend} backend has no use for "{key}", which is for {users}\n  remove it'
        elif source.backend == "torch" and key == "weights" and not source.factory:
            yield 'holds its own weights: "weights" is for a factory\n  remove it'
        elif key == "trust_remote_code" and source.factory:
            yield '"trust_remote_code" is for a Transformers model or a torch.export file\n  remove it'
    if source.factory and source.backend != "torch":
        yield f"a factory needs the torch backend, not {source.backend}\n  remove the backend"
    if source.nms and not source.decode:
        yield '"nms" needs decoded boxes\n  remove  decode: false'
