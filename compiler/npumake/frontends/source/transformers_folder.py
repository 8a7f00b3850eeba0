"""The files that Transformers reads from a model's folder, whether that is on this machine or on the hub."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from npumake.frontends.source.backends import TRANSFORMERS_CONFIG

_TOKENIZER_FILES = (
    *("*token*.json", "vocab*", "*_vocab.json", "merges.txt", "dict.txt", "*.model", "*.spm", "*.codes"),
    *("*.tokenizer", "*.tiktoken", "tekken.json", "byte_maps.json", "emoji.json", "normalizer.json", "word_*.json"),
    *("chat_template.*", "additional_chat_templates/*"),
)
_EXTRA_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "head.safetensors", "readout.safetensors")
PATTERNS = ("*config.json", "*.py", *_TOKENIZER_FILES, *_EXTRA_WEIGHTS)
"""The files that are read wherever they exist."""
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""Transformers loads the first of these that exists, unless the config names other weights."""

Find = Callable[[str], Path | None]
"""From a path within the folder to that file on this machine, or None if the folder lacks it."""


def named_files(find: Find) -> list[Path]:
    """Finds the weights, and the other files that the folder's configs and indexes name."""
    versions = _strings(_entry(find(TRANSFORMERS_CONFIG), "configuration_files"))
    configs = _existing(find, [TRANSFORMERS_CONFIG, *versions])
    tokenizers = _existing(find, _strings(_entry(find("tokenizer_config.json"), "fast_tokenizer_files")))
    named = [_entry(config, "transformers_weights") for config in configs]
    weights = _existing(find, _strings(named))
    if not all(named) and (usual := next(filter(None, map(find, WEIGHTS)), None)):
        weights.append(usual)
    indexes = [file for file in weights if file.name.endswith(".index.json")]
    shards = _existing(find, (name for index in indexes for name in _strings(_entry(index, "weight_map"))))
    return [*configs, *tokenizers, *weights, *shards]


def _existing(find: Find, names: Iterable[str]) -> list[Path]:
    return [file for name in dict.fromkeys(names) if (file := find(name))]


def _entry(file: Path | None, key: str) -> Any:
    """Read one key of a JSON file. A damaged file gives None, and the import then reports it."""
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return file and json.loads(file.read_bytes()).get(key)
    return None


def _strings(values: Any) -> list[str]:
    """The names in a JSON list, or among a JSON object's values."""
    items = values.values() if isinstance(values, dict) else values if isinstance(values, list) else ()
    return [each for each in items if isinstance(each, str)]
