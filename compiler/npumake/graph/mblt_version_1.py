"""Migrates the header of a version 1 MBLT to the current version. No other module knows the old form."""

from typing import Any

_DEVICES = {"cpu_head": "cpu", "npu_body": "npu", "cpu_tail": "cpu"}
_KINDS = {"stranded": "stranded", "kept in float": "decoding"} | dict.fromkeys(
    ("attention mask", "mask", "body.inputs", "body.outputs", "integer interface", "no scale"), "choice"
)
"""By rule: version 1 gave a reason no kind."""


def migrated(header: dict[str, Any]) -> dict[str, Any]:
    used = {each["segment"] for each in header["placements"]}
    placements = [
        each | {"reasons": [why | {"kind": _KINDS.get(why["rule"], "unsupported")} for why in each["reasons"]]}
        for each in header["placements"]
    ]
    main = {"name": "main", "devices": [device for name, device in _DEVICES.items() if name in used]}
    return header | {"entry_points": [main], "state": [], "placements": placements}
