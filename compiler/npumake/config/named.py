"""Targets and presets are given by a built-in name, or by the path of a file of the user's."""

from pathlib import Path

from npumake.config.document import SUFFIXES, Document, KeyPath
from npumake.config.resources import built_in
from npumake.errors import ConfigError, suggestion


def find(kind: str, name: str, written_in: Document | None = None, at: KeyPath = ()) -> Path:
    """The file that `name` stands for. `written_in` and `at` say where a manifest gave the name."""
    if name.lower().endswith(SUFFIXES):
        return written_in.file_at(at, name) if written_in else Path(name)
    known = built_in(kind)
    if name in known:
        return known[name]
    what, remedy = f'unknown {kind} "{name}"', suggestion(name, known)
    if not remedy.endswith("?"):
        remedy += "; or give the path of a .yaml file"
    raise ConfigError(written_in.problem(at, what, remedy) if written_in else f"{what}\n  {remedy}")
