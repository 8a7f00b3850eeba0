"""What to import: where the model is, its backend, and what the user says about it."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from npumake.config.backends import BACKENDS, SAVED_MODEL, backend_named, backend_of
from npumake.config.document import Document, Location
from npumake.config.schema import validate
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, listing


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
    factory: str | None = None
    """The function in `path` that builds the network."""
    weights: Path | None = None
    """For a factory, where it names any. For Darknet, always."""
    outputs: tuple[str, ...] = ()
    signature: str | None = None
    decode: bool = False
    """Whether Darknet's heads are decoded to boxes and scores. It is true wherever `nms` is set."""
    nms: Nms | None = None
    trust_remote_code: bool = False
    origin: str | None = None
    """What the user calls the model, where `path` is in a cache or a temporary folder."""

    def __str__(self) -> str:
        """For messages."""
        return self.origin or (f"{self.path}:{self.factory}" if self.factory else str(self.path))

    @property
    def label(self) -> str:
        """For messages that are stored with a result, and so must hold no folder."""
        return self.origin or Path(str(self)).name

    def to_data(self) -> dict[str, Any]:
        paths = {"path": str(self.path), "weights": self.weights and str(self.weights)}
        return asdict(self) | paths | {"outputs": list(self.outputs)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Source":
        typed = {
            "path": Path(data["path"]),
            "inputs": {name: InputSetting(**setting) for name, setting in data["inputs"].items()},
            "weights": data["weights"] and Path(data["weights"]),
            "outputs": tuple(data["outputs"]),
            "nms": data["nms"] and Nms(**data["nms"]),
        }
        return cls(**{**data, **typed})


def checked_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Options that were given on the command line or in Python, where no manifest's schema has seen them."""
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in (options or {}).items()}
    if given:
        validate(Document(given, {(): Location(Path("<model options>"), 1)}), "model_options")
    return given


def source_of(
    path: Path,
    backend: str | None = None,
    inputs: Mapping[str, InputSetting] | None = None,
    options: Mapping[str, Any] | None = None,
    factory: str | None = None,
    origin: str | None = None,
) -> Source:
    """`options` are keys of `model:` that the schema has passed, with `weights` as a path on this machine."""
    name = backend_named(backend).name if backend else "torch" if factory else backend_of(path).name
    given = {key: value for key, value in (options or {}).items() if value is not None}
    if name == "tf" and path.name == SAVED_MODEL:
        path = path.parent
    if name == "darknet":
        given.setdefault("weights", path.with_suffix(".WEIGHTS" if path.suffix.isupper() else ".weights"))
    nms = given.get("nms", False)
    source = Source(
        name,
        path,
        inputs or {},
        factory,
        weights=Path(given["weights"]) if "weights" in given else None,
        outputs=tuple([given["outputs"]] if isinstance(given.get("outputs"), str) else given.get("outputs", ())),
        signature=given.get("signature"),
        decode=given.get("decode", nms is not False),
        nms=None if nms is False else Nms() if nms is True else Nms(**nms),
        trust_remote_code=given.get("trust_remote_code", False),
        origin=origin,
    )
    if problems := [f"{source}: {problem}" for problem in _unused(source, given)]:
        raise ConfigError("\n".join(problems))
    return source


def _unused(source: Source, given: Iterable[str]) -> Iterable[str]:
    for key in given:
        if key not in BACKENDS[source.backend].options:
            users = listing(backend.name for backend in BACKENDS.values() if key in backend.options)
            yield f'the {source.backend} backend has no use for "{key}", which is for {users}\n  remove it'
        elif source.backend == "torch" and key == "weights" and not source.factory:
            yield 'holds its own weights: "weights" is for a factory\n  remove it'
        elif key == "trust_remote_code" and not source.path.is_dir():
            yield '"trust_remote_code" is for a Transformers model\n  remove it'
    if source.factory and source.backend != "torch":
        yield f"a factory needs the torch backend, not {source.backend}\n  remove the backend"
    if source.nms and not source.decode:
        yield '"nms" needs decoded boxes\n  remove  decode: false'


def source_files(source: Source, sidecars: Callable[[Path], Iterable[str]]) -> dict[str, Path]:
    """The files that the import reads, by a name that holds no path. Some may be missing.

    `sidecars` gives an ONNX file's external data, which takes ONNX to find: a planner remembers its answers.
    """
    path, files = source.path, dict[str, Path]()
    if path.is_dir():
        inside = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
        files |= {f"model file {file}": path / file for file in inside if not any(map(_is_litter, file.parts))}
    else:
        files["model file"] = path
    if source.backend == "onnx" and path.is_file():
        files |= {f"sidecar {name}": path.parent / name for name in sidecars(path)}
    return files | ({"weights file": source.weights} if source.weights else {})


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"
