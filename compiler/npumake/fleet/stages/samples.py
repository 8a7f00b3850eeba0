"""The inputs of the stages that run samples: the samples' files, and how results on them are scored."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from npumake.config.data import WER, Data, Evaluation, Function
from npumake.data.find import are_clips, choose_files, class_folders, files_under, find_files, is_clip, is_text
from npumake.data.label_files import PICTURES, YOLO_TEXT, label_files, transcript_lists
from npumake.files import digest_json
from npumake.fleet.keys.ingredients import (
    CLASS_FOLDERS,
    DECODER,
    HELD_OUT_FOR_EVALUATION,
    Ingredient,
    IngredientKind,
    SampleSet,
)
from npumake.fleet.keys.inputs import KeyedInput, KeyInputs
from npumake.fleet.stages.stage import Context

_SAMPLES_IN_TEXT = 100
_CLIP_LIBRARIES = ("scipy", "soundfile", "tokenizers", "transformers")
_SCORING_KEYS = ("held_out", "metric", "labels", "postprocess", "decoder", "classes")


@dataclass(frozen=True, eq=False)
class Samples(KeyedInput):
    """The files that were chosen from `data` when the build was planned."""

    role: SampleSet
    data: Data
    are_text: bool | None
    """None where the files' suffixes decide."""
    files: dict[Ingredient, Path]
    order: str
    """A digest of the order in which they are run."""

    @classmethod
    def of(cls, context: Context, role: SampleSet, data: Data) -> "Samples":
        settings = context.manifest.settings  # With no steps given, the model's own may make the samples sentences.
        is_language = settings.llm is not None and not are_clips(data.sources)
        are_text = settings.tokenizes if settings.preprocessing else is_language or None
        return context.shared(cls._chosen, role, data, are_text)

    @classmethod
    def _chosen(cls, role: SampleSet, data: Data, are_text: bool | None) -> "Samples":
        chosen, files = choose_files(data.sources, data.limit, are_text), dict[Ingredient, Path]()
        for file in chosen.files:
            root = next((source for source in data.sources if file.is_relative_to(source)), file.parent.parent)
            name = file.name if file == root else str(file.relative_to(root))
            is_taken = Ingredient(role.sample, name) in files
            files[Ingredient(role.sample, f"{name} #{len(files)}" if is_taken else name)] = file.absolute()
        absolute = replace(data, sources=tuple(source.absolute() for source in data.sources))
        return cls(role, absolute, are_text, files, digest_json([[*map(str, files)], chosen.order]))

    def add_to(self, key: KeyInputs) -> None:
        for ingredient, file in self.files.items():
            key.add_file(ingredient, file)
        key.ingredients[self.role.order] = self.order
        key.add_setting(self.role.limit.subject, self.data.limit)
        _add_libraries(key, _CLIP_LIBRARIES if self.has_clips else ("tokenizers",) if self.has_text else ())

    @property
    def has_clips(self) -> bool:
        return any(map(is_clip, self.files.values()))

    @property
    def has_text(self) -> bool:
        return is_text(next(iter(self.files.values())))

    @property
    def count(self) -> int:
        """The number of samples: a guess for a file of text, whose samples only the step itself counts."""
        return max(len(self.files), self.data.limit or _SAMPLES_IN_TEXT) if self.are_text else len(self.files)

    def changed_since_planned(self) -> list[str]:
        """The files that have come or gone, or the folders if only the order differs."""
        planned, found = [*self.files.values()], [*find_files(self.data.sources, self.data.limit, self.are_text)]
        return [] if found == planned else sorted(map(str, set(found) ^ set(planned) or self.data.sources))


@dataclass(frozen=True, eq=False)
class Scoring(KeyedInput):
    """An evaluation's metric, labels and post-processing."""

    evaluation: Evaluation
    files: dict[Ingredient, Path]
    """Those that hold the labels."""
    may_count_words: bool

    @classmethod
    def of(cls, context: Context, samples: Samples, evaluation: Evaluation) -> "Scoring":
        options = tuple((name, getattr(evaluation, name)) for name in _SCORING_KEYS)
        return context.shared(cls._found, samples, options)

    @classmethod
    def _found(cls, samples: Samples, options: tuple[tuple[str, Any], ...]) -> "Scoring":
        evaluation = Evaluation(samples.data, **{name: _absolute(value) for name, value in options})
        labels, files = evaluation.labels, dict[Ingredient, Path]()
        if labels and not labels.is_dir():
            files[Ingredient(IngredientKind.LABELS)] = labels
        elif labels and isinstance(evaluation.metric, Function):
            for file in files_under(labels):
                files[Ingredient(IngredientKind.LABEL_FILE, str(file.relative_to(labels)))] = file
        elif isinstance(evaluation.metric, str) and not samples.are_text:
            for suffixes, kind in ((YOLO_TEXT, ""), (PICTURES, " (picture)"))[: 2 if labels else 1]:
                found = label_files(labels, samples.files.values(), suffixes)
                for sample, file in ((each, found[path]) for each, path in samples.files.items() if path in found):
                    files[Ingredient(IngredientKind.SAMPLE_LABELS, f"{sample}{kind}")] = file
            for file in transcript_lists(labels, filter(is_clip, samples.files.values())):
                files[Ingredient(IngredientKind.LABEL_FILE, f"{file.name} #{len(files)}")] = file
        if evaluation.classes:
            files[Ingredient(IngredientKind.CLASSES)] = evaluation.classes
        return cls(evaluation, files, evaluation.metric == WER or samples.has_clips or samples.has_text)

    def add_to(self, key: KeyInputs) -> None:
        evaluation = self.evaluation
        for ingredient, file in self.files.items():
            key.add_file(ingredient, file)
        if isinstance(evaluation.metric, str) and not evaluation.labels:
            key.add_setting(CLASS_FOLDERS.subject, class_folders(evaluation.data.sources))
        key.add_setting(HELD_OUT_FOR_EVALUATION.subject, evaluation.held_out)
        _add_choice(key, "evaluation.metric", IngredientKind.METRIC, evaluation.metric)
        _add_choice(key, "evaluation.postprocess", IngredientKind.POSTPROCESS, evaluation.postprocess)
        if evaluation.decoder:
            key.add_setting(DECODER.subject, evaluation.decoder)
        _add_libraries(key, ("jiwer",) if self.may_count_words else ())


def _add_libraries(key: KeyInputs, names: Iterable[str]) -> None:
    """Add those that are installed. A step that needs another says to install it."""
    for name in filter(find_spec, names):
        key.add_library(name)


def _absolute(value: object) -> Any:
    if isinstance(value, Function):
        return replace(value, file=value.file.absolute())
    return value.absolute() if isinstance(value, Path) else value


def _add_choice(key: KeyInputs, setting: str, kind: IngredientKind, choice: str | Function | None) -> None:
    key.add_setting(setting, f"{choice.file.name}:{choice.name}" if isinstance(choice, Function) else choice)
    if isinstance(choice, Function):
        key.add_file(Ingredient(kind), choice.file)
        key.user_code.append(choice.file)
