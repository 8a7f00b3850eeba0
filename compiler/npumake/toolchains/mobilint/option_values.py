"""Reads the vendor's options, in any of their spellings, into one flat mapping that remembers where each was given."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from npumake.config.document import Document, KeyPath, Location, merged, read_document
from npumake.config.schema import problems_in
from npumake.config.settings import Quantization, Settings, located
from npumake.errors import ConfigError, suggestion
from npumake.toolchains.mobilint.options import OPTIONS, OWN
from npumake.toolchains.mobilint.preprocessing import step_problems

GROUPS = {
    "quantization": ("calibration", "bit"),
    "advancedQuantization": ("hessianQuant", "layerBiasCorrection", "equivalentTransformation", "searchWeightScale"),
}
"""How dumps nest the sections."""
_SYNONYMS = {"calibdatapath": "calibdatapaths", "savepath": "savepaths", "optq": "hessianquant"}


@dataclass(frozen=True)
class OptionValue:
    value: Any
    where: str


OptionValues = dict[str, OptionValue]


def value_of(given: OptionValues, key: str) -> Any:
    return given[key].value if key in given else OPTIONS[key].default


def folded(name: object) -> str:
    """An option's name in a form that is the same for camelCase and snake_case."""
    plain = str(name).replace("_", "").lower()
    return _SYNONYMS.get(plain, plain)


def snake(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z]|\d+Bits)|(?<=uint8)(?=I)", "_", key).lower()


@cache
def members(section: str) -> dict[str, str]:
    """By folded name, the keys and sections directly in `section`, which is empty or ends in a dot."""
    keys = (key for key, option in OPTIONS.items() if key.startswith(section) and not option.is_keyword)
    names = (key.removeprefix(section).partition(".")[0] for key in keys)
    return {folded(name): section + name for name in names}


def document_of(data: Any, label: str) -> Document:
    """Wraps a value that was given in Python as a document, so that errors can name its place."""
    return Document(plain(data), {(): Location(Path(label), 0)})


def plain(value: Any) -> Any:
    """Converts a value to what JSON would hold."""
    if hasattr(value, "model_dump"):
        return plain(value.model_dump(by_alias=True, exclude_unset=True))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def read_config(file: Path) -> OptionValues:
    """Reads a config file. Its paths are relative to the working folder, as the vendor has them, or else to it."""
    document = read_document(file)
    given = read_options(document)
    for key in given.keys() & {"calibDataPaths", "savePaths"}:
        paths = [each.replace("\\", "/") for each in as_list(given[key].value)]
        if key == "calibDataPaths":
            beside = {each: file.parent / each for each in paths if not os.path.exists(each)}  # noqa: PTH110
            paths = [str(beside[p]) if p in beside and os.path.exists(beside[p]) else p for p in paths]  # noqa: PTH110
        given[key] = OptionValue(paths, given[key].where)
    return given


def read_options(document: Document, section: str = "") -> OptionValues:
    """Reads a document's options, and raises one error that lists every problem."""
    given, problems = OptionValues(), list[str]()
    for at, key, value in _leaves(document, (), document.data, section, problems):
        if key in given:
            problems.append(document.problem(at, f"is also given at {given[key].where}", "keep one of them"))
        found = problems_in(document, at, {"$ref": "compile.schema.json"} if key == OWN else OPTIONS[key].schema)
        if key == "preprocessing.pipeline" and not found:
            found = step_problems(document, at)
        problems += found
        given[key] = OptionValue(
            located(document, value, *map(str, at)) if key == OWN and not found else value, document.where(at)
        )
    if problems:
        raise ConfigError("\n".join(problems))
    return given


def _leaves(
    document: Document, at: KeyPath, data: Any, section: str, problems: list[str]
) -> Iterator[tuple[KeyPath, str, Any]]:
    if not isinstance(data, dict):
        problems += problems_in(document, at, {"type": "object"})
        return
    known = members(section) | ({folded(group): "" for group in GROUPS} if not (at or section) else {})
    for name, value in data.items():
        key = known.get(folded(name))
        if key is None:
            choices = (each.removeprefix(section) for each in known.values() if each)
            is_own = not section and any(name in asdict(each) for each in (Settings(), Quantization()))
            remedy = f"npumake's own settings go under  {OWN}:" if is_own else suggestion(name, choices)
            problems.append(document.problem((*at, name), "unknown key", remedy))
        elif value is not None and key in OPTIONS:
            yield (*at, name), key, value
        elif value is not None:
            yield from _leaves(document, (*at, name), value, key and f"{key}.", problems)


def layered(*layers: OptionValues) -> OptionValues:
    """Merges sets of options. A later one wins, key by key."""
    given = OptionValues()
    for layer in layers:
        own = [each[OWN] for each in (given, layer) if OWN in each]
        given |= layer | ({OWN: OptionValue(merged(own[0].value, own[-1].value), own[-1].where)} if own else {})
    return given


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns dotted keys into nested mappings."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        inner = tree
        for section in sections:
            inner = inner.setdefault(section, {})
        inner[name] = value
    return tree


def as_list(paths: str | list[str]) -> list[str]:
    return paths if isinstance(paths, list) else [paths] if paths else []
