"""The manifest that `npumake init` writes."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from npumake.config.data import Data, DecoderSetting, Evaluation, metric_names
from npumake.config.document import SUFFIXES, flow_yaml
from npumake.data.dataset_file import TRAIN, VALIDATION, is_dataset_file, with_splits
from npumake.errors import ConfigError, listing, suggestion
from npumake.evaluate.conventions import Convention
from npumake.files import write_bytes
from npumake.fleet.manifest.survey import Survey, sample_files, survey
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
calibration: {{data: {data}}}  # {samples}{held_out}

# {sizes}:
{inputs}

{compile}
# Accuracy beside the float model, and limits that fail the build:
{evaluation}
# gates: {{max_accuracy_drop: 0.5, min_sqnr_db: 20, min_npu_share: 0.95}}
"""
_EXAMPLE_STEPS = Convention("RGB", "ImageNet", "crop").steps((224, 224))
MOST_CALIBRATION_SAMPLES = 512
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


@dataclass(frozen=True)
class StarterOptions:
    """What the user says of the model and its samples. Paths are from the current folder."""

    calibration: Path | None = None
    evaluation: Path | None = None
    labels: Path | None = None
    classes: Path | None = None
    metric: str | None = None
    decoder: str | None = None
    shapes: Mapping[str, list[int]] = field(default_factory=dict)
    qb_config: Path | None = None


class Starter(NamedTuple):
    file: Path
    missing: list[str]
    """What it names that is not there yet."""
    survey: Survey


def write_starter(given: str | None, model: str | None, options: StarterOptions) -> Starter:
    """Write a manifest. `given` is its path, its folder or the model. The other options win over `qb_config`."""
    data, qb_config = options.calibration, options.qb_config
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
    file = found.file if isinstance(found, Factory) else found
    missing = [] if isinstance(file, HubFile) or file.exists() else [f"the model at {file}"]
    missing += ["the shapes of its inputs under  inputs:"] if isinstance(found, Factory) and not options.shapes else []
    calibration = Data(with_splits(sources, TRAIN))
    evaluated = options.evaluation or next(filter(is_dataset_file, sources), None)
    evaluation = _evaluation(options, evaluated, calibration)
    learnt = Survey(options.shapes, evaluation=evaluation)
    if not (missing or converted or kind == "pretrained" or isinstance(found, Factory)):
        learnt = survey(str(found), options.shapes, calibration, evaluation)

    written = ", ".join(_quoted(_seen_from(folder, each)) for each in sources)
    words = _USUAL | {"pretrained": _PRETRAINED, "factory": _UNDECLARED, "torchscript": _UNDECLARED}.get(kind, {})
    has_many = len(sample_files(calibration)) > 2 * MOST_CALIBRATION_SAMPLES and bool(evaluated)
    limit = f", samples: {MOST_CALIBRATION_SAMPLES}" if has_many else ""
    shapes = {name: {"shape": shape} for name, shape in learnt.shapes.items()}
    lines = {
        "model": _model_lines(found, kind, folder),
        "target": converted.target if converted else "aries-rb",
        "data": (written if len(sources) == 1 else f"[{written}]") + limit,
        "held_out": "" if evaluated else "; a tenth of them is kept for evaluation",
        "inputs": f"inputs: {json.dumps(shapes, ensure_ascii=False)}"
        if shapes
        else "# inputs: {NAME: {shape: [1, 3, 224, 224]}}",
        "compile": _compile_lines(converted.settings) if converted else _preprocessing_lines(learnt, words["unless"]),
        "evaluation": _evaluation_line(learnt.evaluation, options, evaluated, folder),
    }
    write_bytes(path, _TEXT.format(**words | lines).encode())
    return Starter(path, missing + [f"calibration samples in {each}" for each in sources if not each.exists()], learnt)


def _evaluation(options: StarterOptions, data: Path | None, calibration: Data) -> Evaluation | None:
    """The evaluation that the options ask for. Without `data` of its own, it has the calibration's."""
    if not (data or options.labels or options.classes or options.metric or options.decoder):
        return None
    if options.metric not in (None, *metric_names()):
        raise ConfigError(
            f'--metric: "{options.metric}" is unknown\n  {suggestion(str(options.metric), metric_names())}'
        )
    if absent := [str(each) for each in (data, options.labels, options.classes) if each and not each.exists()]:
        raise ConfigError(f"{listing(absent)}: does not exist\n  check the path")
    samples = Data(with_splits([data], VALIDATION)) if data else calibration
    decoder = DecoderSetting.parse(options.decoder) if options.decoder else None
    return Evaluation(samples, data is None, options.metric, options.labels, None, decoder, options.classes)


def _evaluation_line(evaluation: Evaluation | None, options: StarterOptions, data: Path | None, folder: Path) -> str:
    if evaluation is None:
        return "# evaluation: {data: eval, labels: eval.csv, metric: top1}"
    paths = {"data": data, "labels": evaluation.labels, "classes": evaluation.classes}
    keys = {key: _seen_from(folder, each) for key, each in paths.items() if each}
    keys |= {key: str(each) for key, each in (("metric", evaluation.metric), ("decoder", options.decoder)) if each}
    return f"evaluation: {flow_yaml(keys)}"


def _preprocessing_lines(learnt: Survey, unless: str) -> str:
    lines = ["compile:", "  preprocessing:", *(f"    - {flow_yaml(step)}" for step in learnt.steps or _EXAMPLE_STEPS)]
    if learnt.scores:
        best = learnt.scores[0]
        unless = f". Found by trying the usual ways ({best.name} {best.score:.1f})"
    elif learnt.takes_photos:
        unless = ". THIS IS A GUESS: check it against the model's training"
    else:
        lines = [f"# {line}" for line in lines]
    return "\n".join([f"# How a photo becomes the model's input{unless}:", *lines, ""])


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
