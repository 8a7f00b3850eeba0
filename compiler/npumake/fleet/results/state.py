"""What the build folder remembers between builds."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npumake.files import canonical_json, write_bytes

BUILD = Path("build")
REPORT = BUILD / "report.json"
_STATE = BUILD / ".state.json"

Written = tuple[list[str], list[int]]
"""A file that npumake wrote: the digests that it may have, and its size, times and inode when it last had the first."""


@dataclass
class State:
    manifests: dict[str, str] = field(default_factory=dict)
    """The file of each model that has a folder."""
    keys: dict[str, dict[str, str]] = field(default_factory=dict)
    """The keys of each model's last results, by the path of the step's file within the model's folder."""
    unfinished: dict[str, Any] = field(default_factory=lambda: {"steps": []})
    """The packed provenance of the last build's steps that left nothing in the store."""
    files: dict[str, dict[str, Written]] | None = None
    """The files that npumake wrote, by model and path. None where they were not recorded, or the record is lost."""

    @classmethod
    def read(cls) -> "State":
        try:
            fields = json.loads(_STATE.read_bytes())
            keys = {model: dict(own) for model, own in fields["keys"].items()}
            return cls(dict(fields["manifests"]), keys, dict(fields["unfinished"]), fields.get("files"))
        except (OSError, ValueError, TypeError, AttributeError, KeyError):
            return cls()

    def write(self) -> None:
        write_bytes(_STATE, canonical_json(vars(self)))

    def all_keys(self) -> set[str]:
        return {key for own in self.keys.values() for key in own.values()}
