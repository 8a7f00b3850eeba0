"""Says what differs between two sets of a step's ingredients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from npumake.fleet.keys.dependencies.values import MISSING, PLACE

MAX_NAMED = 4
MAX_VALUE_LENGTH = 40

_DERIVED = {
    "setting calibration.held_out": "whether calibration samples are held out for the evaluation",
    "setting evaluation.held_out": "whether calibration samples are held out for the evaluation",
    "setting evaluation.class_folders": "the list of class folders",
    "setting onnxruntime.provider": "the device that calibrates",
}
"""Words for the settings that npumake works out, and that no manifest holds."""

Kind = Literal["model", "data", "setting", "compiler"]


@dataclass(frozen=True)
class Change:
    kind: Kind
    name: str
    text: str


def kind_of(ingredient: str) -> Kind:
    first = ingredient.partition(" ")[0]
    if first in ("code", "library", "plugin", "installed"):
        return "compiler"
    if first in ("setting", "metric", "postprocess", "variable"):
        return "setting"
    return "data" if first in ("calibration", "evaluation", "order", "label", "labels", "tokenizer") else "model"


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[Change]:
    """In a step's own ingredients, not those that it inherits from the stages before it."""
    changed = sorted(n for n in {**now, **before} if now.get(n) != before.get(n) and not n.startswith("stage "))
    if any(" sample " in name for name in changed):  # A new order goes without saying then.
        changed = [name for name in changed if not name.startswith("order of ")]
    found = [Change(kind_of(name), name, _text(name, before.get(name), now.get(name))) for name in changed]
    return sorted(found, key=lambda change: (change.name.startswith("code "), change.kind == "data"))


def summary(texts: Sequence[str]) -> str:
    more = f"; and {len(texts) - MAX_NAMED} more changes" if len(texts) > MAX_NAMED else ""
    return "; ".join(texts[:MAX_NAMED]) + more


def _text(name: str, old: str | None, new: str | None) -> str:
    kind, _, rest = name.partition(" ")
    if name in _DERIVED:
        return f"{_DERIVED[name]} changed"
    if name.startswith(PLACE):
        return f"the {name} changed"
    if old is None or new is None:
        return f"{name} was {'added' if old is None else 'removed'}"
    if kind == "code":
        return f"the compiler's code in {rest} changed"
    if kind in ("setting", "library") and max(len(old), len(new)) <= MAX_VALUE_LENGTH:
        return f"{name} changed from {old} to {new}"
    if kind == "variable":
        return f"environment variable {rest} {'was unset' if new == MISSING else 'changed'}"
    if kind == "presence":
        return f"{rest.removeprefix('of ')} {'is gone' if new == MISSING else 'has appeared'}"
    return f"{name} {'is gone' if new == MISSING else 'changed'}"
