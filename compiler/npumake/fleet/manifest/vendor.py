"""The `vendor` of a manifest: how to run Mobilint's own compiler, and what it is told."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npumake.config.document import Document
from npumake.errors import ConfigError

OLDEST_VERSION = (1, 3)
"""Before this, the vendor's `compile` command failed on every model."""


@dataclass(frozen=True)
class Vendor:
    command: tuple[str, ...]
    """As written, up to the word `compile`."""
    program: str
    """Its first word, from the manifest's folder if that is a path."""
    version: str
    config: Mapping[str, Any]
    preset: str | None
    """The manifest's. The vendor's preset of that name has options that npumake's settings lack."""


def read_vendor(document: Document) -> Vendor | None:
    if not (given := document.data.get("vendor")):
        return None
    at, written = ("vendor", "command"), given["command"]
    try:
        words = shlex.split(written) if isinstance(written, str) else written
    except ValueError as error:
        raise ConfigError(document.problem(at, str(error).lower(), "write it as a list of words")) from error
    if not words:
        raise ConfigError(document.problem(at, "is empty", "name the interpreter that has qbcompiler"))
    release = re.search(r"(\d+)\.(\d+)", given["version"])
    if release and tuple(map(int, release.groups())) < OLDEST_VERSION:
        what = f"qb Compiler {given['version']} has no working compile command"
        raise ConfigError(document.problem(("vendor", "version"), what, "install 1.3 or later, and name that version"))
    module = ("-m", "qbcompiler") if re.fullmatch(r"python[\d.]*", Path(words[-1]).name) else ()
    program = str(document.file_at(at, words[0]).absolute()) if "/" in words[0] else words[0]
    return Vendor((*words, *module), program, given["version"], given.get("config", {}), document.data.get("preset"))
