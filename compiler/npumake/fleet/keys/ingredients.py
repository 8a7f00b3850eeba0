"""An ingredient is one named thing in a step's key, such as a setting, a sample or a library's version."""

from collections.abc import Mapping
from enum import StrEnum
from functools import cache
from typing import NamedTuple


class IngredientKind(StrEnum):
    """What an ingredient is. Each value is how its name starts in messages, the store, lock files and baselines."""

    SETTING = "setting "
    METRIC = "metric file"
    POSTPROCESS = "postprocess file"
    CODE = "code "
    LIBRARY = "library "
    PLUGIN = "plugin "
    CALIBRATION_SAMPLE = "calibration sample "
    EVALUATION_SAMPLE = "evaluation sample "
    SAMPLE_ORDER = "order of "
    SAMPLE_LABELS = "label file of "
    LABEL_FILE = "label file "
    LABELS = "labels file"
    CLASSES = "classes file"
    TOKENIZER = "tokenizer file"
    STAGE = "stage "
    """The key of a step before this one."""
    PLACE = "place of "
    """Where a file is, for users' code, which finds other files from there."""
    FILE = "file "
    GENERATED = "generated file "
    FOLDER = "folder "
    PRESENCE = "presence of "
    VARIABLE = "variable "
    MODEL = ""
    """A file that the model is made from. It is last, since every name starts so."""


class Ingredient(NamedTuple):
    """The name of one thing in a key. It holds no absolute path, so that a project can move."""

    kind: IngredientKind
    subject: str = ""

    def __str__(self) -> str:
        return self.kind + self.subject


Ingredients = dict[Ingredient, str]
"""The value of each: a digest, a version, or a setting as JSON."""

HELD_OUT_OF_CALIBRATION = Ingredient(IngredientKind.SETTING, "calibration.held_out")
HELD_OUT_FOR_EVALUATION = Ingredient(IngredientKind.SETTING, "evaluation.held_out")
CLASS_FOLDERS = Ingredient(IngredientKind.SETTING, "evaluation.class_folders")
DECODER = Ingredient(IngredientKind.SETTING, "evaluation.decoder")
PROVIDER = Ingredient(IngredientKind.SETTING, "onnxruntime.provider")
MACHINE = Ingredient(IngredientKind.SETTING, "machine.cpu")
SCRIPT = Ingredient(IngredientKind.MODEL, "script")
FACTORY = Ingredient(IngredientKind.SETTING, "model.factory")


class SampleSet(NamedTuple):
    """The ingredients that describe the calibration's samples, or the evaluation's."""

    sample: IngredientKind
    order: Ingredient
    limit: Ingredient


CALIBRATION, EVALUATION = (
    SampleSet(
        kind,
        Ingredient(IngredientKind.SAMPLE_ORDER, f"the {name} samples"),
        Ingredient(IngredientKind.SETTING, f"{name}.samples"),
    )
    for name, kind in (
        ("calibration", IngredientKind.CALIBRATION_SAMPLE),
        ("evaluation", IngredientKind.EVALUATION_SAMPLE),
    )
)


def by_name(ingredients: Mapping[Ingredient, str]) -> dict[str, str]:
    """The form in which ingredients are written to files."""
    return {kind + subject: value for (kind, subject), value in ingredients.items()}


def read_ingredients(written: Mapping[str, str]) -> Ingredients:
    """The inverse of `by_name`."""
    return {read_ingredient(name): str(value) for name, value in written.items()}


@cache
def read_ingredient(name: str) -> Ingredient:
    """Parse an ingredient's written name. No other code looks at the wording."""
    kind = next(each for each in IngredientKind if name.startswith(each))
    return Ingredient(kind, name.removeprefix(kind))
