"""The names of a model's classes, where its file has them. The imported graph carries them to the package."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress

KEY = "npumake.class_names"


def class_names_metadata(source: Mapping[str, str]) -> dict[str, str]:
    """Take the names from a source's metadata. Ultralytics writes them there as a Python dict, by class number."""
    with suppress(ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
        names = ast.literal_eval(source["names"])
        return {KEY: json.dumps([str(names[number]) for number in range(len(names))])}
    return {}


def class_names(metadata: Mapping[str, str]) -> list[str]:
    return list(json.loads(metadata.get(KEY, "[]")))
