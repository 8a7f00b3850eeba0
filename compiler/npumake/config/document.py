"""YAML read into plain data that remembers the file and line of every key."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from npumake.errors import ConfigError

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 32
SUFFIXES = (".yaml", ".yml", ".json")

_SLIPS = {
    rb"^```": "line {} is a Markdown fence: remove it",
    rb"^ *\t": "line {} is indented with a tab: use spaces",
    rb"^[^#]*\xc2\xa0": "line {} has a no-break space: type an ordinary one",
    rb"^\s*//": "line {} is a comment with //: start it with #",
    rb'^[^#]*"[^"]*\\': "line {} has a backslash in double quotes, which starts an escape: write / in paths",
}
"""What breaks YAML without looking wrong, and is poorly described by the parser."""

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Location:
    file: Path
    line: int
    """0 for what was given in Python, where `file` only names it."""

    def __str__(self) -> str:
        cwd = Path.cwd()
        if not self.line:
            return self.file.name
        return f"{self.file.relative_to(cwd) if self.file.is_relative_to(cwd) else self.file}:{self.line}"


@dataclass(frozen=True)
class Document:
    data: Any
    locations: dict[KeyPath, Location] = field(default_factory=dict)

    def location(self, *path: str | int) -> Location:
        """Where `path`, or failing that its nearest parent, was written."""
        while path not in self.locations:
            path = path[:-1]
        return self.locations[path]

    def where(self, path: KeyPath) -> str:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        return ": ".join(filter(None, (str(self.location(*path)), key)))

    def problem(self, path: KeyPath, what: str, remedy: str) -> str:
        return f"{self.where(path)}: {what}\n  {remedy}"

    def file_at(self, path: KeyPath, written: str) -> Path:
        """Resolve the file name written at `path`, relative to the file that holds it."""
        if re.search(r"[\x00-\x1f\ud800-\udfff]", written):
            remedy = "a backslash in double quotes starts an escape: write / in paths"
            raise ConfigError(self.problem(path, f"{written!r} has a control character", remedy))
        file = self.location(*path).file.parent / os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 (Path raises)
        tidy = Path(os.path.normpath(file))  # Another file, where `..` follows a link.
        return tidy if tidy == file or os.path.realpath(tidy) == os.path.realpath(file) else file

    def over(self, base: "Document") -> "Document":
        """This document's values on top of `base`. Mappings merge; all else replaces."""
        return Document(merged(base.data, self.data), base.locations | self.locations)


def merged(base: Any, top: Any) -> Any:
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {key: merged(base.get(key), value) for key, value in top.items()}
    return top


def flow_yaml(value: Any) -> str:
    """Write a value as one line of YAML. Every string but a plain lower-case word is quoted."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow_yaml, value)) + "]"
    is_word = isinstance(value, str) and re.fullmatch("[a-z]+", value) and yaml.safe_load(value) == value
    return value if is_word else json.dumps(value, ensure_ascii=False)


class _Loader(yaml.SafeLoader):
    """Reads as YAML 1.2 does where PyYAML differs: 1e-3 is a number, 010 is ten, and a tab may part two tokens."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_document(file: Path) -> Document:
    try:
        with file.open("rb") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: cannot be read: {error.strerror}\n  check the path") from error
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{file}: is over the limit of 1 MiB for configuration\n  check the path")
    if not text.strip():
        raise ConfigError(f"{file}: is empty\n  write its keys, or remove it")
    try:
        return _YamlReader(file, _Loader(text)).read()
    except yaml.MarkedYAMLError as error:
        where = Location(file, error.problem_mark.line + 1 if error.problem_mark else 1)
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise ConfigError(f"{where}: is not valid YAML: {cause}\n  {_remedy(text, where.line)}") from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{file}: is not UTF-8 text\n  save it as UTF-8") from error
    except RecursionError as error:
        raise ConfigError(f"{file}: is nested too deeply\n  use at most {MAX_DEPTH} levels") from error


def _remedy(text: bytes, last: int) -> str:
    """Suggest a fix for a syntax error. The parser often stumbles a line or more after the slip."""
    for number, line in reversed(list(enumerate(text.splitlines()[:last], 1))):
        for pattern, remedy in _SLIPS.items():
            if re.search(pattern, line):
                return remedy.format(number)
    return "check the brackets, quotes and indentation on and before this line"


class _YamlReader:
    def __init__(self, file: Path, loader: _Loader) -> None:
        self.file, self.loader = file, loader
        self.locations: dict[KeyPath, Location] = {(): Location(file, 1)}
        self.problems: list[str] = []

    def read(self) -> Document:
        root = self.loader.get_single_node()
        data = {} if root is None else self.value(root, ())
        if self.problems:
            raise ConfigError("\n".join(self.problems))
        return Document(data, self.locations)

    def at(self, node: yaml.Node) -> Location:
        return Location(self.file, node.start_mark.line + 1)

    def value(self, node: yaml.Node, path: KeyPath) -> Any:
        if len(self.locations) > MAX_VALUES or len(path) > MAX_DEPTH:
            raise ConfigError(
                f"{self.at(node)}: holds over {MAX_VALUES:,} values or {MAX_DEPTH} levels\n"
                "  look for aliases that refer to each other"
            )
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            self.locations |= {(*path, index): self.at(item) for index, item in enumerate(node.value)}
            return [self.value(item, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag.endswith(":timestamp"):
            return node.value
        try:
            if isinstance(node, yaml.ScalarNode) and node.style is None and re.fullmatch(r"0[0-9]+", node.value):
                return int(node.value)
            return self.loader.construct_object(node)
        except (ValueError, LookupError):
            return node.value

    def mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        first: dict[str, int] = {}
        for key, _ in node.value:
            name = str(key.value)
            if name in first:
                self.problems.append(
                    f'{self.at(key)}: the key "{name}" is repeated (first on line {first[name]})\n  keep one of them'
                )
            first.setdefault(name, self.at(key).line)
        self.loader.flatten_mapping(node)
        # Merged keys come first and may be overridden: keep one of each, for an alias's next visit.
        node.value = list({str(key.value): (key, item) for key, item in node.value}.values())
        self.locations |= {(*path, str(key.value)): self.at(key) for key, _ in node.value}
        return {str(key.value): self.value(item, (*path, str(key.value))) for key, item in node.value}
