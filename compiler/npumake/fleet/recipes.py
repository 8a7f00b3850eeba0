"""For each stage of a manifest: what the step is told, and all that its result depends on."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from npumake.config.data import Data, Evaluation, Function
from npumake.config.settings import Settings
from npumake.config.target import Target
from npumake.data.find import class_folders, find_files, is_litter, tokenizer_source
from npumake.data.label_files import is_coco, label_files
from npumake.errors import ConfigError, NpumakeError
from npumake.files import canonical_json, digest_json
from npumake.fleet.digests import Digests, library_version
from npumake.fleet.manifest import Manifest, Script, Source
from npumake.fleet.stages import Stage
from npumake.hub import HubFile

SETTINGS_READ = {
    "stats": ("preprocessing", "sample_layout", "body.inputs", "body.outputs"),
    "mblt": ("cpu_offload", "body"),
    "tune": ("scheme", "preprocessing", "sample_layout", "quantization"),
    "mxq": ("scheme", "preprocessing", "quantization"),
    "eval": ("preprocessing", "sample_layout"),
}
"""A step is given only these, so it cannot depend on a setting that its key lacks."""


@dataclass
class Recipe:
    arguments: dict[str, Any] = field(default_factory=dict)
    ingredients: dict[str, str] = field(default_factory=dict)
    """Named for the person who asks why a step was rebuilt. They hold no path, so a project can move."""
    sources: dict[str, str] = field(default_factory=dict)
    """Digests by path, for the step to check."""


class Recipes:
    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        # Many manifests name the same hub files and the same folders.
        self._fetch, self._samples = cache(HubFile.fetch), cache(self._named_samples)

    def recipe(self, stage: Stage, manifest: Manifest, target: Target | None) -> Recipe:
        recipe = Recipe()
        recipe.ingredients |= {f"code {module}": self._digests.of_code(module) for module in stage.code}
        recipe.ingredients |= {f"library {name}": library_version(name) for name in stage.libraries}
        _add_settings(recipe, manifest, SETTINGS_READ.get(stage.name, ()))
        if stage.name == "import":
            self._add_model(recipe, manifest)
        elif stage.name == "mblt" and target:
            recipe.arguments["target"] = asdict(target)
            _add_values(recipe, "target", asdict(target))
        elif stage.name == "stats":
            self._add_calibration(recipe, manifest)
        elif stage.name == "tune":
            self._add_evaluation(recipe, manifest, "calibration", _tuning_samples(manifest))
        elif stage.name == "eval":
            self._add_evaluation(recipe, manifest, "evaluation", manifest.evaluation)
        return recipe

    def _add_model(self, recipe: Recipe, manifest: Manifest) -> None:
        model = manifest.model
        recipe.arguments |= {"inputs": manifest.inputs, "backend": manifest.backend}
        _add_values(recipe, "inputs", manifest.inputs)
        if isinstance(model, Script):
            inputs = [self._add_file(recipe, f"script input {n}", each) for n, each in enumerate(model.inputs, 1)]
            recipe.arguments["script"] = [self._add_file(recipe, "script", model.file), *inputs, *model.args]
            recipe.arguments["folder"] = str(manifest.file.parent.absolute())
            _add_values(recipe, "model.args", model.args)
            return
        recipe.arguments["model"] = self._add_file(recipe, "model file", model)
        path = Path(recipe.arguments["model"])
        names = self._digests.fact(f"sidecars of {self._digests.of(path)}", lambda: _sidecars(path))
        if isinstance(model, HubFile):
            self._fetch(model)[0].fetch_beside(names)
        for name in names:
            if (path.parent / name).exists():  # Else the import says what is missing, and why it is needed.
                self._add_file(recipe, f"sidecar {name}", path.parent / name)

    def _add_calibration(self, recipe: Recipe, manifest: Manifest) -> None:
        if manifest.calibration is None:
            raise ConfigError(
                f"{manifest.file}: a float model needs samples to be quantized\n"
                "  add  calibration: {data: FOLDER}  or stop before that:  npumake build --until partition"
            )
        recipe.arguments["hold_out"] = bool(manifest.evaluation and manifest.evaluation.held_out)
        _add_values(recipe, "calibration.last_tenth_held_out", recipe.arguments["hold_out"])
        self._add_data(recipe, "calibration", manifest.calibration, self._add_tokenizer(recipe, manifest))

    def _add_evaluation(self, recipe: Recipe, manifest: Manifest, section: str, evaluation: Evaluation | None) -> None:
        if evaluation is None:
            return  # There are no calibration data either, so this step will be skipped.
        self._add_data(recipe, section, evaluation.data, self._add_tokenizer(recipe, manifest))
        _add_values(recipe, "evaluation.held_out", evaluation.held_out)
        recipe.arguments["evaluation"] = {
            "held_out": evaluation.held_out,
            "metric": self._add_choice(recipe, "metric", evaluation.metric),
            "postprocess": self._add_choice(recipe, "postprocess", evaluation.postprocess),
            "labels": evaluation.labels and str(evaluation.labels.absolute()),
        }
        self._add_labels(recipe, section, evaluation)
        if evaluation.scores_boxes:
            recipe.ingredients["library faster-coco-eval"] = library_version("faster-coco-eval")

    def _add_choice(self, recipe: Recipe, key: str, choice: str | Function | None) -> str | None:
        if not isinstance(choice, Function):
            _add_values(recipe, f"evaluation.{key}", choice)
            return choice
        _add_values(recipe, f"evaluation.{key}", f"{choice.file.name}:{choice.name}")
        return f"{self._add_file(recipe, f'{key} file', choice.file)}:{choice.name}"

    def _add_labels(self, recipe: Recipe, section: str, evaluation: Evaluation) -> None:
        labels = evaluation.labels
        if evaluation.scores_boxes and not is_coco(labels):
            photos = [Path(file) for file in recipe.arguments["files"]]
            found = label_files(labels, photos)
            for name, photo in zip(self._samples(section, evaluation.data, False)[0], photos, strict=False):
                if photo in found:
                    self._add_file(recipe, f"label file of {name}", found[photo])
        elif labels and labels.is_dir() and isinstance(evaluation.metric, Function):
            for file in sorted(labels.rglob("*")):
                if file.is_file() and not any(map(is_litter, file.relative_to(labels).parts)):
                    self._add_file(recipe, f"label file {file.relative_to(labels)}", file)
        elif labels:
            self._add_file(recipe, "labels file", labels)
        elif evaluation.metric == "top1":
            _add_values(recipe, "evaluation.class_folders", class_folders(evaluation.data.sources))

    def _add_tokenizer(self, recipe: Recipe, manifest: Manifest) -> bool:
        """Whether there is one."""
        if (written := Settings.from_data(manifest.settings).tokenizer) is None:
            return False
        recipe.arguments["settings"]["tokenizer"] = self._add_file(recipe, "tokenizer file", tokenizer_source(written))
        if find_spec("tokenizers"):  # Else the step says how to install it.
            recipe.ingredients["library tokenizers"] = library_version("tokenizers")
        return True

    def _add_data(self, recipe: Recipe, section: str, data: Data, text: bool) -> None:
        recipe.arguments |= {
            "data": [str(source.absolute()) for source in data.sources],
            "limit": data.limit,
            "text": text,
        }
        _add_values(recipe, f"{section}.samples", data.limit)
        ingredients, recipe.arguments["files"] = self._samples(section, data, text)
        recipe.ingredients |= ingredients
        recipe.sources |= zip(recipe.arguments["files"], ingredients.values(), strict=False)

    def _named_samples(self, section: str, data: Data, text: bool) -> tuple[dict[str, str], list[str]]:
        """The files' digests in order, then one of that order; and their paths."""
        files, named = find_files(data.sources, data.limit, text), dict[str, str]()
        for file in files:
            root = next((source for source in data.sources if source in file.parents), file.parent.parent)
            name = f"{section} sample {(file.name if file in data.sources else file.relative_to(root))}"
            named[f"{name} #{len(named)}" if name in named else name] = self._digests.of(file)
        named[f"order of the {section} samples"] = digest_json([*named])
        return named, [str(file.absolute()) for file in files]

    def _add_file(self, recipe: Recipe, name: str, source: Source) -> str:
        path = self._fetch(source)[1] if isinstance(source, HubFile) else source
        if path.is_dir():
            raise NpumakeError(f"{path}: is a folder, but the {name} must be a file\n  name the file in it")
        recipe.ingredients[name] = recipe.sources[str(path.absolute())] = self._digests.of(path)
        return str(path.absolute())


def _tuning_samples(manifest: Manifest) -> Evaluation | None:
    """The calibration's, scored as the evaluation scores its own where a budget asks for that."""
    data, evaluation = manifest.calibration, manifest.evaluation
    if not (data and evaluation and "max_accuracy_drop" in manifest.quantization.budget):
        return Evaluation(data) if data else None
    return replace(evaluation, data=data, held_out=False, labels=manifest.calibration_labels or evaluation.labels)


def _add_settings(recipe: Recipe, manifest: Manifest, names: tuple[str, ...]) -> None:
    """With defaults filled in, so that writing a default out rebuilds nothing."""
    resolved, given = asdict(Settings.from_data(manifest.settings)), dict[str, Any]()
    for section, _, key in (name.partition(".") for name in names):
        given[section] = given.get(section, {}) | {key: resolved[section][key]} if key else resolved[section]
    recipe.arguments["settings"] = given
    _add_values(recipe, "compile", given)


def _add_values(recipe: Recipe, name: str, value: object) -> None:
    if isinstance(value, Mapping):
        for key, item in value.items():
            _add_values(recipe, f"{name}.{key}", item)
    else:
        recipe.ingredients[f"setting {name}"] = canonical_json(value).decode()


def _sidecars(model: Path) -> list[str]:
    from npumake.graph.storage import sidecars  # ONNX is slow to import, and most builds meet no new model.

    try:
        return sidecars(model)
    except NpumakeError:
        return []  # The import says what is wrong with it.
