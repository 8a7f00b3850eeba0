"""Sentences to a model's inputs, through a Transformers tokenizer."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npumake.data.arrays import Input, conformed
from npumake.errors import ConfigError, NpumakeError, listing
from npumake.files import read_text
from npumake.graph.bundled_preprocessing import BundledPreprocessing
from npumake.graph.language import parse_tokenizer
from npumake.hub import HubFile
from npumake.numerics import Array

_ROLES = {"attention_mask": "mask", "type_ids": "type|segment", "positions": "position"}
"""What an input takes, by the words that its name may hold."""
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")


class Tokenizer:
    """Turns sentences into a model's inputs, padded or truncated to its length. Safe to call from several threads."""

    def __init__(self, source: Path | HubFile | BundledPreprocessing, inputs: Sequence[Input]) -> None:
        self._roles, length = _roles(inputs), _length(inputs)
        bundled = isinstance(source, BundledPreprocessing)
        self._refuses_long = isinstance(source, BundledPreprocessing) and source.refuses_long_texts
        self._tokenizer = tokenizer = parse_tokenizer(_text_of(source), "the model's tokenizer" if bundled else source)
        if length <= max(tokenizer.num_special_tokens_to_add(True), 1):
            raise ConfigError(f"{inputs[0]}, which leaves no room for text\n  give its shape more tokens")
        pad_ids = (number for token in _PAD_TOKENS if (number := tokenizer.token_to_id(token)) is not None)
        padding = tokenizer.padding or {"pad_id": next(pad_ids, 0)}
        tokenizer.enable_padding(**padding | {"length": length, "pad_to_multiple_of": None})
        tokenizer.enable_truncation(length, direction=(tokenizer.truncation or {}).get("direction", "right"))

    def tensors(self, texts: Sequence[str]) -> dict[str, Array]:
        """Tokenize a sentence or a pair. A model with a fixed batch gets a copy in each row."""
        try:
            encoding = self._tokenizer.encode(texts[0], texts[1] if len(texts) > 1 else None)
        except Exception as error:
            raise NpumakeError(f"cannot be tokenized: {error}\n  use the model's own tokenizer") from error
        if self._refuses_long and encoding.overflowing:
            raise ConfigError(
                f"is longer than {len(encoding)} tokens, which is only npumake's default for this model\n"
                "  set the length to cut at:  inputs: {input_ids: {shape: [1, N]}}  or  --input-shape input_ids=1,N"
            )
        tensors = {}
        for each, role in self._roles.items():
            values = range(len(encoding)) if role == "positions" else getattr(encoding, role)
            tensors[each.name] = conformed(np.broadcast_to(values, each.shape), each, "auto")
        return tensors


def _text_of(source: Path | HubFile | BundledPreprocessing) -> str:
    if not isinstance(source, BundledPreprocessing):
        return read_text(source.fetch()[1] if isinstance(source, HubFile) else source)
    if source.tokenizer is None:
        raise ConfigError(
            'the tokenize step lacks the key "tokenizer", and the model comes with none\n'
            "  add it:  {op: tokenize, tokenizer: tokenizer.json}"
        )
    return source.tokenizer


def _roles(inputs: Sequence[Input]) -> dict[Input, str]:
    """Tell what each input takes from its name. The one input that no name explains takes the token ids."""
    roles = {
        each: next((role for role, words in _ROLES.items() if re.search(words, each.name, re.IGNORECASE)), "ids")
        for each in inputs
    }
    if "ids" not in roles.values() or len(set(roles.values())) < len(roles):
        names = listing(f'"{each.name}"' for each in inputs)
        raise ConfigError(
            "the tokenize step fills input_ids, attention_mask, token_type_ids and position_ids, but the model "
            f"takes {names}\n  fix the others with  inputs: {{NAME: {{value: V}}}},  or give .npz samples instead"
        )
    return roles


def _length(inputs: Sequence[Input]) -> int:
    if any(len(each.shape) not in (1, 2) or each.shape[-1] != inputs[0].shape[-1] for each in inputs):
        raise ConfigError(
            f"the tokenize step needs inputs of one length, as [batch, tokens], but {listing(map(str, inputs))}\n"
            "  set their shapes under  inputs:"
        )
    return inputs[0].shape[-1]
