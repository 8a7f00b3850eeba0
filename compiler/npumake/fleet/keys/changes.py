"""Says what differs between two sets of a step's ingredients."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, Literal

from npumake.config.document import flow_yaml
from npumake.fleet.keys.dependencies.values import MISSING
from npumake.fleet.keys.ingredients import (
    CLASS_FOLDERS,
    HELD_OUT_FOR_EVALUATION,
    HELD_OUT_OF_CALIBRATION,
    MACHINE,
    PROVIDER,
    Ingredient,
    IngredientKind,
    Ingredients,
)

MAX_NAMED = 4
MAX_VALUE_LENGTH = 200

_DERIVED = {
    HELD_OUT_OF_CALIBRATION: "whether calibration samples are held out for the evaluation",
    HELD_OUT_FOR_EVALUATION: "whether calibration samples are held out for the evaluation",
    CLASS_FOLDERS: "the list of class folders",
    PROVIDER: "the device that calibrates",
    MACHINE: "the CPU that the model is timed on",
}
"""Words for the settings that npumake works out, and that no manifest holds."""

_ABSENT = object()

Category = Literal["model", "data", "setting", "compiler"]

_OF_ONE_SAMPLE = (IngredientKind.CALIBRATION_SAMPLE, IngredientKind.EVALUATION_SAMPLE, IngredientKind.SAMPLE_LABELS)
_CATEGORIES: dict[Category, tuple[IngredientKind, ...]] = {
    "compiler": (IngredientKind.CODE, IngredientKind.LIBRARY, IngredientKind.PLUGIN),
    "setting": (IngredientKind.SETTING, IngredientKind.METRIC, IngredientKind.POSTPROCESS, IngredientKind.VARIABLE),
    "data": (
        *_OF_ONE_SAMPLE,
        IngredientKind.SAMPLE_ORDER,
        IngredientKind.LABEL_FILE,
        IngredientKind.LABELS,
        IngredientKind.CLASSES,
        IngredientKind.TOKENIZER,
    ),
}


@dataclass(frozen=True)
class Change:
    ingredient: Ingredient
    text: str
    """A phrase such as:  calibration sample 000.npy was added"""

    @property
    def category(self) -> Category:
        return category_of(self.ingredient.kind)


def category_of(kind: IngredientKind) -> Category:
    return next((category for category, kinds in _CATEGORIES.items() if kind in kinds), "model")


def changes(before: Ingredients, now: Ingredients) -> list[Change]:
    """The changes in a step's own ingredients, without those that it inherits from the stages before it."""
    changed = [
        each for each in now | before if now.get(each) != before.get(each) and each.kind is not IngredientKind.STAGE
    ]
    if any(each.kind in _OF_ONE_SAMPLE for each in changed):  # A new order goes without saying then.
        changed = [each for each in changed if each.kind is not IngredientKind.SAMPLE_ORDER]
    changed.sort(key=lambda each: (each.kind is IngredientKind.CODE, category_of(each.kind) == "data", str(each)))
    return [Change(each, _text(each, before.get(each), now.get(each))) for each in changed]


def summary(texts: Sequence[str]) -> str:
    more = f"; and {len(texts) - MAX_NAMED} more changes" if len(texts) > MAX_NAMED else ""
    return "; ".join(texts[:MAX_NAMED]) + more


def _text(ingredient: Ingredient, old: str | None, new: str | None) -> str:
    kind, subject = ingredient
    if ingredient in _DERIVED:
        return f"{_DERIVED[ingredient]} changed"
    if kind is IngredientKind.PLACE:
        return f"the {ingredient} changed"
    if kind is IngredientKind.SETTING:
        return kind + "; ".join(
            _differences(subject, *(_ABSENT if each is None else json.loads(each) for each in (old, new)))
        )
    if old is None or new is None:
        return f"{ingredient} was {'added' if old is None else 'removed'}"
    if kind is IngredientKind.CODE:
        return f"the compiler's code in {subject} changed"
    if kind is IngredientKind.LIBRARY:
        return f"{ingredient} changed from {old} to {new}"
    if kind is IngredientKind.VARIABLE:
        return f"environment variable {subject} {'was unset' if new == MISSING else 'changed'}"
    if kind is IngredientKind.PRESENCE:
        return f"{subject} {'is gone' if new == MISSING else 'has appeared'}"
    return f"{ingredient} {'is gone' if new == MISSING else 'changed'}"


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    """Say how a setting changed, with both values. In a list of steps or overrides, name the items that did."""
    if old == new:
        return
    if old is _ABSENT or new is _ABSENT:
        yield f"{name} was added: {_shown(new)}" if old is _ABSENT else f"{name} was removed: it was {_shown(old)}"
    elif isinstance(old, dict) and isinstance(new, dict) and old.get("op") == new.get("op"):
        for key in old | new:
            yield from _differences(f"{name}.{key}", old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list) and all(isinstance(each, dict) for each in old + new):
        ours, theirs = ([json.dumps(each, sort_keys=True) for each in side] for side in (old, new))
        for _, first, end, start, stop in SequenceMatcher(None, ours, theirs).get_opcodes():
            for offset, pair in enumerate(zip_longest(old[first:end], new[start:stop], fillvalue=_ABSENT)):
                yield from _differences(f"{name}[{(first if pair[1] is _ABSENT else start) + offset}]", *pair)
    else:
        yield f"{name} changed from {_shown(old)} to {_shown(new)}"


def _shown(value: Any) -> str:
    text = flow_yaml(value) if isinstance(value, dict | list) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}..."
