"""A manifest's matrix: a variant for each way of taking one choice from every axis."""

import math
import re
from itertools import product
from typing import Any

from npumake.config.document import Document, KeyPath
from npumake.config.schema import validate
from npumake.errors import ConfigError

MAX_VARIANTS = 1000
_LABEL = re.compile(r"[^/\\\x00-\x1f]{1,80}")


def variants(name: str, document: Document) -> list[tuple[str, Document]]:
    """Expand a manifest's matrix into whole manifests, each named for its choices, as in net-320-w4."""
    if not isinstance(document.data, dict) or "matrix" not in document.data:
        return [(name, document)]
    validate(Document({"matrix": document.data["matrix"]}, document.locations), "matrix")
    base = Document({key: value for key, value in document.data.items() if key != "matrix"}, document.locations)
    axes = [_choices(document, axis, given) for axis, given in (document.data["matrix"] or {}).items()]
    if (count := math.prod(map(len, axes))) > MAX_VARIANTS:
        what = f"gives {count:,} variants, over the limit of {MAX_VARIANTS:,}"
        raise ConfigError(document.problem(("matrix",), what, "split it over several manifests"))
    found = []
    for choices in product(*(axis.items() for axis in axes)):
        variant = base
        for _, keys in choices:
            variant = keys.over(variant)
        found.append(("-".join([name, *(label for label, _ in choices)]), variant))
    return found


def _choices(document: Document, axis: str, given: list[Any] | dict[str, Any]) -> dict[str, Document]:
    """List the choices along one axis of the matrix.

    An axis is named choices of manifest keys, or a list of values for the key that it spells with dots.
    """
    choices: dict[str, Document] = {}
    for place, value in enumerate(given) if isinstance(given, list) else given.items():
        at: KeyPath = ("matrix", axis, place)
        if isinstance(place, int):
            path = _key_path(axis)
            label, keys = _label(path[-1], value), _moved(document, at, value, path)
        else:
            label, keys = place, _moved(document, at, value or {}, ())
        if not _LABEL.fullmatch(label) or label in choices:
            what = f'"{label[:80]}" {"is there twice" if label in choices else "cannot be part of a folder name"}'
            raise ConfigError(document.problem(at, what, "name each choice, as in  bits: {w8: {...}, w4: {...}}"))
        if nested := keys.data.keys() & {"extends", "matrix"}:
            raise ConfigError(document.problem(at, f"a choice cannot set {min(nested)}", "set it outside the matrix"))
        choices[label] = keys
    return choices


def _key_path(axis: str) -> tuple[str, ...]:
    """Split a dotted key into its parts. An input's name may have dots of its own."""
    of_input = re.fullmatch(r"(inputs)\.(.+)\.(shape|value)", axis)
    return of_input.groups() if of_input else tuple(axis.split("."))


def _label(key: str, value: Any) -> str:
    if isinstance(value, list):
        return "x".join(map(str, value))
    return value if isinstance(value, str) else f"{key}_{value}".lower()


def _moved(document: Document, at: KeyPath, value: Any, to: tuple[str, ...]) -> Document:
    """`value`, which was written at `at`, as a document that has it at `to`, so that errors name its own lines."""
    inner = {(*to, *path[len(at) :]): place for path, place in document.locations.items() if path[: len(at)] == at}
    for key in reversed(to):
        value = {key: value}
    return Document(value, {to[:depth]: document.location(*at) for depth in range(len(to))} | inner)
