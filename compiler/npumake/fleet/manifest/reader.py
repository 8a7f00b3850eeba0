"""Reads a manifest's YAML file, with the files that it extends, its preset and its targets."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from npumake.config.data import BY_TASK, Data, DecoderSetting, Evaluation, Function, metric_names
from npumake.config.document import Document, merged, read_document
from npumake.config.named import find
from npumake.config.schema import validate
from npumake.config.settings import Settings, located, read_settings
from npumake.config.target import Target, read_target
from npumake.data.dataset_file import TRAIN, VALIDATION, is_dataset_file, with_splits
from npumake.data.find import are_clips
from npumake.data.label_files import is_coco
from npumake.errors import ConfigError, suggestion
from npumake.fleet.manifest.checks import check_manifest
from npumake.fleet.manifest.manifest import Manifest
from npumake.fleet.manifest.model_source import read_model
from npumake.fleet.manifest.origins import origins_of
from npumake.fleet.manifest.variants import variants
from npumake.fleet.manifest.vendor import read_vendor


@dataclass(frozen=True)
class Readers:
    """File readers that read each file once, since a fleet's manifests name the same defaults, presets and targets."""

    document: Callable[[Path], Document] = field(default_factory=lambda: cache(read_document))
    preset: Callable[[Path], dict[str, Any]] = field(default_factory=lambda: cache(read_settings))
    target: Callable[[Path], Target] = field(default_factory=lambda: cache(read_target))
    real_path: Callable[[Path], str] = field(default_factory=lambda: cache(os.path.realpath))


def read_variants(file: Path, readers: Readers) -> list[tuple[str, Document]]:
    return variants(file.stem, _inherited(file, (), readers))


def read_manifest(file: Path, variant: str | None = None) -> Manifest:
    """Read one variant of a manifest: by default the first, where it has a matrix."""
    documents = dict(read_variants(file, readers := Readers()))
    if (name := variant or next(iter(documents))) not in documents:
        raise ConfigError(f'{file}: has no variant "{name}"\n  {suggestion(name, documents)}')
    return read_variant(name, documents[name], file, readers)


def read_variant(name: str, document: Document, file: Path, readers: Readers) -> Manifest:
    validate(document, "manifest")
    data = document.data
    preset = readers.preset(find("preset", data["preset"], document, ("preset",))) if "preset" in data else {}
    calibration = _data(document, "calibration")
    settings = Settings.from_data(merged(preset, located(document, data.get("compile", {}), "compile")))
    evaluation = _evaluation(document, calibration, has_llm=settings.llm is not None)
    labels = data.get("calibration", {}).get("labels")
    manifest = Manifest(
        name=name,
        file=file,
        tags=tuple(data.get("tags", ())),
        source=read_model(document, file),
        plugins=tuple(document.file_at(("plugins", i), each) for i, each in enumerate(data.get("plugins", ()))),
        targets=_targets(document, readers),
        settings=settings,
        calibration=calibration,
        evaluation=evaluation,
        gates=data.get("gates", {}),
        calibration_labels=labels and document.file_at(("calibration", "labels"), labels),
        export=data.get("export"),
        vendor=read_vendor(document),
        origins=origins_of(document, preset),
    )
    check_manifest(document, manifest)
    return manifest


def _inherited(file: Path, children: tuple[str, ...], readers: Readers) -> Document:
    document = readers.document(file)
    written = document.data.get("extends") if isinstance(document.data, dict) else None
    if not (isinstance(written, str) and written):
        return document
    base, chain = document.file_at(("extends",), written), (*children, readers.real_path(file))
    if not base.is_file():
        raise ConfigError(document.problem(("extends",), f"{base} does not exist", "give a path from this file"))
    if readers.real_path(base) in chain:
        raise ConfigError(document.problem(("extends",), f"{base} leads back to this file", "break the circle"))
    inherited = _inherited(base, chain, readers)
    if not isinstance(inherited.data, dict):
        validate(inherited, "manifest")
    return document.over(inherited)


def _targets(document: Document, readers: Readers) -> tuple[Target, ...]:
    targets: dict[str, Target] = {}
    problems = []
    for index, name in enumerate(document.data["targets"]):
        try:
            target = readers.target(find("target", name, document, ("targets", index)))
            if target.name in targets:
                what = f'two targets are called "{target.name}"'
                problems.append(document.problem(("targets", index), what, "rename one of the files"))
            targets[target.name] = target
        except ConfigError as error:
            problems.append(str(error))
    if problems:
        raise ConfigError("\n".join(problems))
    return tuple(targets.values())


def _sources(document: Document, section: str) -> list[Path]:
    written = document.data.get(section, {}).get("data", [])
    return [document.file_at((section, "data"), each) for each in ([written] if isinstance(written, str) else written)]


def _data(document: Document, section: str) -> Data | None:
    sources = with_splits(_sources(document, section), TRAIN if section == "calibration" else VALIDATION)
    return Data(sources, document.data[section].get("samples")) if sources else None


def _evaluation(document: Document, calibration: Data | None, has_llm: bool) -> Evaluation | None:
    given, own = document.data.get("evaluation", {}), _data(document, "evaluation")
    if "samples" in given and own is None:
        raise ConfigError(document.problem(("evaluation", "samples"), "there are no data to count", "add  data:  too"))
    if not (data := own or calibration):
        if given:
            raise ConfigError(document.problem(("evaluation",), "there are no samples to score", "add  data: FOLDER"))
        return None
    labels, classes = (
        document.file_at(("evaluation", key), given[key]) if key in given else None for key in ("labels", "classes")
    )
    postprocess = _function(document, "postprocess") if "postprocess" in given else None
    if "metric" in given:
        metric = _metric(document)
    elif has_llm and own and not are_clips(data.sources):
        metric = BY_TASK
    elif postprocess:
        metric = "map"
    elif classes or (labels and not (labels.is_dir() or is_coco(labels) or are_clips(data.sources))):
        metric = "top1"
    else:
        is_dataset = any(map(is_dataset_file, _sources(document, "evaluation")))
        metric = BY_TASK if is_dataset or labels or "decoder" in given else None
    if postprocess and metric in ("top1", "top5"):
        what, remedy = f"metric {metric} has no use for it", "remove it, or choose the metric map or a function"
        raise ConfigError(document.problem(("evaluation", "postprocess"), what, remedy))
    if postprocess and "decoder" in given:
        raise ConfigError(document.problem(("evaluation", "decoder"), "postprocess decodes too", "keep one of the two"))
    return Evaluation(data, own is None, metric, labels, postprocess, _decoder(document), classes)


def _decoder(document: Document) -> DecoderSetting | None:
    if (written := document.data.get("evaluation", {}).get("decoder")) is None:
        return None
    try:
        return DecoderSetting.parse(written) if isinstance(written, str) else DecoderSetting.parse(**written)
    except ConfigError as error:
        raise ConfigError(document.problem(("evaluation", "decoder"), *str(error).split("\n  ", 1))) from error


def _metric(document: Document) -> str | Function | None:
    written: str = document.data["evaluation"]["metric"]
    if ":" in written or ".py" in written:
        return _function(document, "metric")
    if written not in metric_names():
        remedy = suggestion(written, [*metric_names(), "FILE.py:FUNCTION"])
        raise ConfigError(document.problem(("evaluation", "metric"), f'"{written}" is not allowed', remedy))
    return written


def _function(document: Document, key: str) -> Function:
    at, written = ("evaluation", key), document.data["evaluation"][key]
    file, _, name = written.rpartition(":")
    if not (file and name.isidentifier()):
        raise ConfigError(document.problem(at, f'"{written}" names no function', "write  FILE.py:FUNCTION"))
    return Function(document.file_at(at, file), name)
