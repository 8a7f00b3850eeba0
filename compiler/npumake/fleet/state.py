"""What the build folder remembers between builds. Losing it costs only the reasons for the next one."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npumake.files import canonical_json, write_bytes

BUILD = Path("build")
REPORT = BUILD / "report.json"
_STATE = BUILD / ".state.json"


@dataclass
class State:
    manifests: dict[str, str] = field(default_factory=dict)
    """The file of each model that has a folder."""
    keys: dict[str, dict[str, str]] = field(default_factory=dict)
    """The keys of each model's last results, by the path of the step's file within the model's folder."""
    unfinished: dict[str, Any] = field(default_factory=lambda: {"steps": []})
    """The packed traces of the last build's steps that left nothing in the store."""

    @classmethod
    def read(cls) -> "State":
        try:
            fields = json.loads(_STATE.read_bytes())
            keys = {model: dict(own) for model, own in fields["keys"].items()}
            return cls(dict(fields["manifests"]), keys, dict(fields["unfinished"]))
        except (OSError, ValueError, TypeError, AttributeError, KeyError):
            return cls()

    def write(self) -> None:
        write_bytes(_STATE, canonical_json(vars(self)))

    def all_keys(self) -> set[str]:
        return {key for own in self.keys.values() for key in own.values()}
