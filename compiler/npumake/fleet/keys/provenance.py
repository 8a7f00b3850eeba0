"""What went into each step and what came out. Lock files and baselines hold these, so they stand alone."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npumake.files import canonical_json, digest_json
from npumake.fleet.keys.changes import category_of
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, Ingredients, read_ingredients
from npumake.fleet.stages.table import STAGES

_LISTED = ("tools", "data")
"""Many steps have the same of these, so they are written once, and steps refer to them by digest."""


@dataclass(frozen=True)
class Provenance:
    model: str
    target: str | None
    stage: str
    ingredients: Ingredients
    files: dict[str, str]
    """Digests by name. Empty where the step gave no result."""


def first_difference(before: Sequence[Provenance], now: Sequence[Provenance]) -> str | None:
    """The first of one package's stages whose files differ. A stage that only one side has differs."""
    old, new = ({step.stage: step.files for step in side} for side in (before, now))
    compared = (name for name, stage in STAGES.items() if not stage.is_measurement)
    return next((name for name in compared if old.get(name) != new.get(name)), None)


def pack(provenance: Iterable[Provenance]) -> dict[str, Any]:
    """The JSON form that lock files and baselines hold."""
    steps, lists = [], {}
    for step in provenance:
        groups: dict[str, Any] = {}
        for each, value in sorted(step.ingredients.items(), key=lambda item: str(item[0])):
            if each.kind is IngredientKind.SETTING:
                groups.setdefault("settings", {})[each.subject] = json.loads(value)
            elif each.kind is not IngredientKind.STAGE:
                group = {"compiler": "tools", "data": "data"}.get(category_of(each.kind), "sources")
                groups.setdefault(group, {})[str(each)] = value
        for group in groups.keys() & _LISTED:
            listed, groups[group] = groups[group], digest_json(groups[group])[:16]
            lists[groups[group]] = listed
        where = {"model": step.model, "target": step.target, "stage": step.stage}
        steps.append(where | dict(sorted(groups.items())) | {"files": step.files})
    return {"steps": steps, "lists": dict(sorted(lists.items()))}


def unpack(packed: Mapping[str, Any]) -> list[Provenance]:
    """Raises LookupError, TypeError, ValueError or AttributeError for what `pack` did not write."""
    provenance = []
    for step in packed["steps"]:
        ingredients = {
            Ingredient(IngredientKind.SETTING, k): canonical_json(v).decode()
            for k, v in step.get("settings", {}).items()
        }
        for group in (step.get("sources", {}), *(packed["lists"][step[each]] for each in _LISTED if each in step)):
            ingredients |= read_ingredients(group)
        target = None if step["target"] is None else str(step["target"])
        provenance.append(Provenance(str(step["model"]), target, str(step["stage"]), ingredients, dict(step["files"])))
    return provenance
