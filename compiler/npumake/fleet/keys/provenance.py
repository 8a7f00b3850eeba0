"""What went into each step and what came out. Lock files and baselines hold these, so they stand alone."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npumake.files import canonical_json, digest_json
from npumake.fleet.keys.changes import kind_of
from npumake.fleet.stages.table import STAGES

_LISTED = ("tools", "data")
"""Many steps have the same of these, so they are written once, and steps refer to them by digest."""


@dataclass(frozen=True)
class Provenance:
    model: str
    target: str | None
    stage: str
    ingredients: dict[str, str]
    files: dict[str, str]
    """Digests by name. Empty where the step gave no result."""


def first_difference(before: Sequence[Provenance], now: Sequence[Provenance]) -> str | None:
    """Of one package's stages, the first whose files differ. A stage that only one side has differs."""
    old, new = ({trace.stage: trace.files for trace in side} for side in (before, now))
    return next((stage for stage in STAGES if old.get(stage) != new.get(stage)), None)


def pack(traces: Iterable[Provenance]) -> dict[str, Any]:
    steps, lists = [], {}
    for trace in traces:
        groups: dict[str, Any] = {}
        for name, value in sorted(trace.ingredients.items()):
            if name.startswith("setting "):
                groups.setdefault("settings", {})[name.removeprefix("setting ")] = json.loads(value)
            elif not name.startswith("stage "):
                group = {"compiler": "tools", "data": "data"}.get(kind_of(name), "sources")
                groups.setdefault(group, {})[name] = value
        for group in groups.keys() & _LISTED:
            listed, groups[group] = groups[group], digest_json(groups[group])[:16]
            lists[groups[group]] = listed
        where = {"model": trace.model, "target": trace.target, "stage": trace.stage}
        steps.append(where | dict(sorted(groups.items())) | {"files": trace.files})
    return {"steps": steps, "lists": dict(sorted(lists.items()))}


def unpack(packed: Mapping[str, Any]) -> list[Provenance]:
    """Raises LookupError, TypeError, ValueError or AttributeError for what `pack` did not write."""
    traces = []
    for step in packed["steps"]:
        ingredients = {f"setting {k}": canonical_json(v).decode() for k, v in step.get("settings", {}).items()}
        for group in (step.get("sources", {}), *(packed["lists"][step[each]] for each in _LISTED if each in step)):
            ingredients |= {name: str(value) for name, value in group.items()}
        target = None if step["target"] is None else str(step["target"])
        traces.append(Provenance(str(step["model"]), target, str(step["stage"]), ingredients, dict(step["files"])))
    return traces
