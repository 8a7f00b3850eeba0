"""The manifest that `npumake init` writes."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from npumake.config.document import SUFFIXES
from npumake.errors import ConfigError
from npumake.files import write_bytes
from npumake.frontends.source.backends import BACKENDS, SAVED_MODEL, TRANSFORMERS_CONFIG, backend_of, torch_archive
from npumake.frontends.source.factory import Factory
from npumake.frontends.source.locate import Model, model_named
from npumake.frontends.source.transformers_folder import WEIGHTS
from npumake.hub import PREFIX, HubFile
from npumake.qb.starter import as_manifests_read, convert_config

_TEXT = """\
# The model's name is this file's stem. Paths are relative to this file.
{model}
targets: [{target}]  # or others, such as regulus-rb, cpu-int8, qnn-htp-v75, ethos-u85-256 and rk3588
calibration: {{data: {data}}}  # {samples}; a tenth of them is kept for evaluation

# {sizes}:
# inputs: {{NAME: {{shape: [1, 3, 224, 224]}}}}

{compile}
# Accuracy beside the float model, and limits that fail the build:
# evaluation: {{data: eval, labels: eval.csv, metric: top1}}
# gates: {{max_accuracy_drop: 0.5, min_sqnr_db: 20, min_npu_share: 0.95}}
"""
_COMPILE = """\
# How a photo becomes the model's input{unless}:
# compile:
#   preprocessing:
#     - {{op: resize, size: 256}}
#     - {{op: crop, height: 224, width: 224}}
#     - {{op: normalize, divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
"""
_USUAL = {"samples": "photos, .npy or .npz files", "sizes": "Sizes that the model leaves open", "unless": ""}
_PRETRAINED = {
    "samples": "photos, sentences, .npy or .npz files",
    "sizes": "Sizes that the model leaves open, or in place of a Transformers model's usual ones",
    "unless": ". A Transformers model brings its own steps, or its tokenizer",
}
_UNDECLARED = {"sizes": "Each argument of forward, with a dtype if it is not float32. Only a trace knows its own"}
_OPTIONS = {
    "factory": ("weights: weights.safetensors  # or a checkpoint",),
    "saved_model": ("signature: serving_default",),
    ".pb": ("outputs: [NAME]",),
    ".cfg": ("decode: true  # boxes and scores, in place of the raw heads", "nms: true"),
}
"""The keys of `model:` to suggest, by the kind of model or its suffix."""


def write_starter(
    given: str | None, model: str | None, data: Path | None, qb_config: Path | None = None
) -> tuple[Path, list[str]]:
    """Gives the manifest's path, and what it names that is not there yet. The arguments win over `qb_config`."""
    converted = convert_config(qb_config) if qb_config else None
    if given and _is_model(given):
        if model:
            raise ConfigError(f"{given}: is a model, and so is --model {model}\n  give one of them")
        given, model = None, given
    model, path = model or (converted.model if converted else None), Path(given or ".")
    in_folder = path.is_dir() or str(given).endswith("/")
    folder = path if in_folder else path.parent
    found = model_named(model, Path()) if model else _only_model(folder)
    if in_folder:
        path = folder / f"{_name(found)}.yaml"
    elif path.suffix.lower() not in SUFFIXES[:2]:
        path = path.with_name(f"{path.name}.yaml")
    if path.exists():
        raise ConfigError(
            f"{path}: exists already, and was left as it is\n  give another name:  npumake init NAME.yaml"
        )

    kind = _kind(found)
    sources = [data] if data else converted.data if converted and converted.data else [folder / "calib"]
    sources = [as_manifests_read(each, folder) for each in sources]
    written = ", ".join(_quoted(_seen_from(folder, each)) for each in sources)
    words = _USUAL | {"pretrained": _PRETRAINED, "factory": _UNDECLARED, "torchscript": _UNDECLARED}.get(kind, {})
    lines = {
        "model": _model_lines(found, kind, folder),
        "target": converted.target if converted else "aries-rb",
        "data": written if len(sources) == 1 else f"[{written}]",
        "compile": _compile_lines(converted.settings) if converted else _COMPILE.format(**words),
    }
    write_bytes(path, _TEXT.format(**words | lines).encode())
    file = found.file if isinstance(found, Factory) else found
    missing = [] if isinstance(file, HubFile) or file.exists() else [f"the model at {file}"]
    missing += ["the shapes of its inputs under  inputs:"] if isinstance(found, Factory) else []
    return path, missing + [f"calibration samples in {each}" for each in sources if not each.exists()]


def _compile_lines(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(
        {"compile": settings}, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120
    )


def _is_model(given: str) -> bool:
    path = Path(given)
    is_file = path.suffix.lower() not in SUFFIXES and path.is_file()
    return given.startswith(PREFIX) or Factory.is_named_by(given) or is_file or _looks_like_model(path)


def _looks_like_model(path: Path) -> bool:
    if path.is_dir():
        has_weights = any(any(path.glob(pattern)) for pattern in ("*.safetensors", *WEIGHTS))
        return (path / SAVED_MODEL).exists() or (has_weights and (path / TRANSFORMERS_CONFIG).exists())
    return any(path.suffix.lower() in backend.suffixes for backend in BACKENDS.values())


def _only_model(folder: Path) -> Path:
    """ONNX first, since a model's source often lies beside its export."""
    beside = sorted(folder.glob("*.onnx")) or [
        each for each in folder.glob("[!.]*") if _looks_like_model(each) and each.name != "setup.cfg"
    ]
    return beside[0] if len(beside) == 1 else folder / "model.onnx"


def _name(model: Model) -> str:
    if isinstance(model, HubFile):
        return Path(model.repository).name
    if isinstance(model, Factory):
        return model.module.rpartition(".")[2]
    folder = model.parent if model.name == SAVED_MODEL else model
    return folder.resolve().name if folder.is_dir() else model.stem


def _kind(model: Model) -> str:
    """Refuses a file that is only a part of a model."""
    if isinstance(model, Factory):
        return "factory"
    if isinstance(model, HubFile):
        return Path(model.file).suffix.lower() if model.file else "pretrained"
    backend = backend_of(model).name
    if model.is_dir() or model.name == SAVED_MODEL:
        return "saved_model" if backend == "tf" else "pretrained"
    if backend == "torchscript" and torch_archive(model) == "checkpoint":
        raise ConfigError(
            f"{model}: is a checkpoint, with no graph in it\n  name its function:  npumake init net.py:build"
        )
    return backend if backend == "torchscript" else model.suffix.lower()


def _model_lines(model: Model, kind: str, folder: Path) -> str:
    if isinstance(model, Factory):
        where = _seen_from(folder, model.file) if model.folders else model.module
        key, written = "factory", f"{where}:{model.function}"
    else:
        key, written = "path", str(model) if isinstance(model, HubFile) else _seen_from(folder, model)
    if kind not in _OPTIONS:
        return f"model: {_quoted(written)}"
    return "\n".join(["model:", f"  {key}: {_quoted(written)}", *(f"  # {line}" for line in _OPTIONS[kind])])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _seen_from(folder: Path, path: Path) -> str:
    """Links are followed first, since `..` leads out of the folder that a link points to."""
    return os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
