"""Writes the recipe of each stage of a manifest."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from npumake.config.data import Data, Evaluation, Function
from npumake.config.schemes import schemes_for
from npumake.config.settings import Settings
from npumake.config.target import Target
from npumake.data.find import choose_files, class_folders, files_under, is_text, tokenizer_source
from npumake.data.label_files import is_coco, label_files
from npumake.files import digest_json
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Recipe
from npumake.fleet.manifest.reader import Manifest
from npumake.fleet.manifest.vendor import add_vendor
from npumake.fleet.stages.model_spec import add_model
from npumake.fleet.stages.table import Stage
from npumake.graph.devices import provider_of
from npumake.hub import HubFile
from npumake.plugins.sources import plugin_files
from npumake.version import __version__

SETTINGS_READ = {
    "stats": ("preprocessing", "sample_layout", "device", "body.inputs", "body.outputs"),
    "mblt": ("cpu_offload", "body", "llm"),
    "tune": ("preprocessing", "sample_layout", "quantization", "llm"),
    "mxq": ("scheme", "preprocessing", "quantization", "llm"),
    "check": ("preprocessing", "sample_layout"),
    "vendor": ("preprocessing", "sample_layout", "cpu_offload", "body"),
    "eval": ("preprocessing", "sample_layout"),
}
"""A step is given only these, so it cannot depend on a setting that its key lacks."""


class Recipes:
    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        # Many manifests name the same hub files, folders, targets and settings.
        self._download = cache(HubFile.fetch)
        self._tools, self._target = cache(self._new_tools), cache(self._new_target)
        self._samples, self._labels = cache(self._new_samples), cache(self._new_labels)
        self._plugins = cache(self._new_plugins)
        self._settings: dict[tuple[str, str], Recipe] = {}

    def recipe(self, stage: Stage, manifest: Manifest, target: Target | None, pins: Mapping[str, str]) -> Recipe:
        recipe = Recipe(self._digests, self._download, pins)
        _include(recipe, self._tools(stage))
        _include(recipe, self._settings_read(stage, manifest.settings))
        _include(recipe, self._plugins(manifest.plugins))
        if stage.name == "import":
            add_model(recipe, manifest.source, manifest.settings.llm)
        elif stage.name == "mblt" and target:
            schemes_for(manifest.settings.scheme, target)  # A wrong scheme fails now, and for this target alone.
            _include(recipe, self._target(target))
        elif stage.name == "stats":
            self._add_calibration(recipe, manifest)
        elif stage.name == "tune":
            self._add_evaluation(recipe, manifest, "calibration", tuning_samples(manifest))
        elif stage.name == "vendor" and manifest.vendor and target:
            add_model(recipe, manifest.source, None)
            add_vendor(recipe, manifest.vendor, manifest.settings, target.name)
            _include(recipe, self._target(target))
            self._add_calibration(recipe, manifest)
        elif stage.name == "check" and manifest.calibration:
            few = manifest.calibration.for_check(manifest.settings.llm is not None)
            _include(recipe, self._samples("calibration", few, _add_tokenizer(recipe, manifest.settings)))
        elif stage.name == "eval":
            self._add_evaluation(recipe, manifest, "evaluation", manifest.evaluation)
        if recipe.all_user_code():
            recipe.add_places()
        return recipe

    def _new_tools(self, stage: Stage) -> Recipe:
        part = Recipe(self._digests, ingredients={"library npumake": __version__})
        part.ingredients |= {f"code {module}": self._digests.of_code(module) for module in stage.code}
        for name in stage.libraries:
            part.add_library(name)
        return part

    def _new_plugins(self, named: tuple[Path, ...]) -> Recipe:
        """In every stage's key: an edited kernel changes results even where it leaves the graph's bytes alone."""
        part = Recipe(self._digests, arguments={"plugins": [str(file.absolute()) for file in named]})
        for name, file in plugin_files(named).items():
            part.user_code.append(Path(part.add_file(name, file)))
        return part

    def _new_target(self, target: Target) -> Recipe:
        part = Recipe(self._digests, arguments={"target": asdict(target)})
        part.add_values("target", asdict(target))
        return part

    def _settings_read(self, stage: Stage, settings: Settings) -> Recipe:
        """With defaults filled in, so that writing a default out rebuilds nothing."""
        if (known := (stage.name, repr(settings))) not in self._settings:
            resolved, given = settings.to_data(), dict[str, Any]()
            for section, _, key in (name.partition(".") for name in SETTINGS_READ.get(stage.name, ())):
                given[section] = given.get(section, {}) | {key: resolved[section][key]} if key else resolved[section]
            self._settings[known] = part = Recipe(self._digests, arguments={"settings": given})
            part.add_values("compile", given)
        return self._settings[known]

    def _add_calibration(self, recipe: Recipe, manifest: Manifest) -> None:
        recipe.arguments["provider"] = provider_of(manifest.settings.device)
        recipe.add_values("onnxruntime.provider", recipe.arguments["provider"])
        if manifest.calibration is None:
            return  # Only the imported graph tells whether the model is already quantized, and so needs none.
        recipe.arguments["hold_out"] = bool(manifest.evaluation and manifest.evaluation.held_out)
        recipe.add_values("calibration.held_out", recipe.arguments["hold_out"])
        _include(recipe, self._samples("calibration", manifest.calibration, _add_tokenizer(recipe, manifest.settings)))

    def _add_evaluation(self, recipe: Recipe, manifest: Manifest, section: str, evaluation: Evaluation | None) -> None:
        assert evaluation, "a manifest without these samples has no such stage"
        text = _add_tokenizer(recipe, manifest.settings)
        _include(recipe, self._samples(section, evaluation.data, text))
        _include(recipe, self._labels(section, evaluation.data, text, evaluation.labels, evaluation.metric))
        recipe.add_values("evaluation.held_out", evaluation.held_out)
        recipe.arguments["evaluation"] = {
            "held_out": evaluation.held_out,
            "metric": _add_choice(recipe, "metric", evaluation.metric),
            "postprocess": _add_choice(recipe, "postprocess", evaluation.postprocess),
            "labels": evaluation.labels and str(evaluation.labels.absolute()),
        }
        if evaluation.scores_boxes:
            recipe.add_library("faster-coco-eval")

    def _new_samples(self, section: str, data: Data, text: bool | None) -> Recipe:
        part, chosen = Recipe(self._digests), choose_files(data.sources, data.limit, text)
        named, files = part.ingredients, chosen.files
        for file in files:
            root = next((source for source in data.sources if file.is_relative_to(source)), file.parent.parent)
            name = f"{section} sample {(file.name if file == root else file.relative_to(root))}"
            part.add_file(f"{name} #{len(named)}" if name in named else name, file)
        named[f"order of the {section} samples"] = digest_json([[*named], chosen.order])
        part.add_values(f"{section}.samples", data.limit)
        if is_text(files[0]) and find_spec("tokenizers"):  # Else the step says how to install it.
            part.add_library("tokenizers")
        sources = [str(source.absolute()) for source in data.sources]
        part.arguments = {"data": sources, "limit": data.limit, "text": text}
        part.arguments["files"] = [str(file.absolute()) for file in files]
        return part

    def _new_labels(
        self, section: str, data: Data, text: bool | None, labels: Path | None, metric: str | Function | None
    ) -> Recipe:
        part, samples = Recipe(self._digests), self._samples(section, data, text)
        if Evaluation(data, metric=metric).scores_boxes and not is_coco(labels):
            photos = [Path(file) for file in samples.arguments["files"]]
            found = label_files(labels, photos)
            for name, photo in zip(samples.ingredients, photos, strict=False):
                if photo in found:
                    part.add_file(f"label file of {name}", found[photo])
        elif labels and labels.is_dir() and isinstance(metric, Function):
            for file in files_under(labels):
                part.add_file(f"label file {file.relative_to(labels)}", file)
        elif labels:
            part.add_file("labels file", labels)
        elif metric == "top1":
            part.add_values("evaluation.class_folders", class_folders(data.sources))
        return part


def _include(recipe: Recipe, part: Recipe) -> None:
    recipe.parts.append(part)
    recipe.arguments |= part.arguments


def _add_choice(recipe: Recipe, key: str, choice: str | Function | None) -> str | None:
    if not isinstance(choice, Function):
        recipe.add_values(f"evaluation.{key}", choice)
        return choice
    recipe.add_values(f"evaluation.{key}", f"{choice.file.name}:{choice.name}")
    recipe.user_code.append(choice.file.absolute())
    return f"{recipe.add_file(f'{key} file', choice.file)}:{choice.name}"


def _add_tokenizer(recipe: Recipe, settings: Settings) -> bool | None:
    """Whether the samples are sentences. With no steps given, the model's own may make them so."""
    if settings.tokenizer:
        file = recipe.add_file("tokenizer file", tokenizer_source(settings.tokenizer))
        recipe.arguments["settings"] = recipe.arguments["settings"] | {"tokenizer": file}
    return settings.tokenizes if settings.preprocessing else bool(settings.llm) or None


def tuning_samples(manifest: Manifest) -> Evaluation | None:
    """The calibration's, scored as the evaluation scores its own where a budget asks for that."""
    data, evaluation = manifest.calibration, manifest.evaluation
    if not (data and evaluation and "max_accuracy_drop" in manifest.settings.quantization.budget):
        return Evaluation(data) if data else None
    return replace(evaluation, data=data, held_out=False, labels=manifest.calibration_labels or evaluation.labels)
