"""What a Transformers tokenizer says of its model's inputs."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from npumake.config.preprocessing import TokenizeStep
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, warn
from npumake.frontends.framework_errors import reported
from npumake.frontends.source.source import Source
from npumake.graph.bundled_preprocessing import BundledPreprocessing
from npumake.graph.language import TOKENS
from npumake.numerics import Array

DEFAULT_LENGTH = 128
_VOCABULARIES = ("tokenizer.json", "vocab*", "*.model", "*.spm")


def text_defaults(source: Source, model: Any) -> tuple[dict[str, InputSetting], BundledPreprocessing]:
    """Return a text model's inputs and tokenize step. A shape declared for one input holds for all of them."""
    tokenizer = load_tokenizer(source, source.path)
    takes, positions = inspect.signature(model.forward).parameters, position_limit(model)
    names = [
        name for name in (tokenizer.model_input_names if tokenizer else (TOKENS, "attention_mask")) if name in takes
    ]
    declared = (source.inputs[name].shape for name in names if name in source.inputs)
    limit, is_shortened = min(positions, tokenizer.model_max_length) if tokenizer else positions, False
    if not (shape := next(filter(None, declared), None)):
        shape, is_shortened = [1, min(DEFAULT_LENGTH, limit)], limit > DEFAULT_LENGTH
        warn(
            f"{source.label}: its inputs take {shape[1]} tokens\n"
            f"  for another length:  inputs: {{{TOKENS}: {{shape: [1, N]}}}}  or  --input-shape {TOKENS}=1,N"
        )
    if len(shape) != 2:
        raise ConfigError(f'{source.label}: input "{TOKENS}" cannot have the shape {shape}\n  give [batch, tokens]')
    inputs = dict.fromkeys(names, InputSetting(shape, dtype="int64"))
    if not (backend := getattr(tokenizer, "backend_tokenizer", None)):
        what = (
            f"no step does what the model's {type(tokenizer).__name__} does"
            if tokenizer
            else "the model has no tokenizer"
        )
        line = "compile: {preprocessing: [{op: tokenize, tokenizer: tokenizer.json}]}"
        return inputs, BundledPreprocessing([], unmatched=f"{what}\n  give .npz files of tokens, or add:  {line}")
    pad = tokenizer.pad_token or tokenizer.eos_token
    if pad is not None:
        ids = {"pad_id": tokenizer.convert_tokens_to_ids(pad), "pad_type_id": tokenizer.pad_token_type_id}
        backend.enable_padding(direction=tokenizer.padding_side, pad_token=pad, **ids)
    backend.enable_truncation(shape[1], direction=tokenizer.truncation_side)
    step = TokenizeStep(name=type(tokenizer).__name__)
    return inputs, BundledPreprocessing([step], backend.to_str(), refuses_long_texts=is_shortened)


def text_examples(config: Any, inputs: Mapping[str, InputSetting]) -> dict[str, Array]:
    """Make inputs with varied tokens and some padding, so that the import check sees a lost mask or wrong position."""
    shape = inputs.get(TOKENS, InputSetting()).shape
    if not (shape and (words := getattr(config.get_text_config(), "vocab_size", None))):
        return {}
    tokens, last = np.random.default_rng(0).integers(words, size=shape), shape[1] * 3 // 4
    if isinstance(end := getattr(config.get_text_config(), "eos_token_id", None), int) and 0 <= end < words:
        tokens[tokens == end], tokens[:, last] = (end + 1) % words, end  # Some heads read the sentence's one end.
    examples = {TOKENS: tokens, "attention_mask": np.broadcast_to(np.arange(shape[1]) <= last, shape)}
    return {
        name: array.astype(inputs[name].dtype)
        for name, array in examples.items()
        if name in inputs and inputs[name].shape == shape and inputs[name].value is None
    }


def position_limit(model: Any) -> int:
    """Return how many tokens the model can take. RoBERTa and its kin number positions from after the padding index."""
    tables = (each for name, each in model.named_modules() if name.endswith("position_embeddings"))
    padding = getattr(next(tables, None), "padding_idx", None)
    count = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    return count - (0 if padding is None else padding + 1) if count > 0 else sys.maxsize


def load_tokenizer(source: Source, home: str | Path) -> Any:
    """Load the Transformers tokenizer of a folder or hub name. Return None for a folder with no vocabulary."""
    # Transformers would make an empty tokenizer there.
    if not home or (Path(home).is_dir() and not any(any(Path(home).glob(each)) for each in _VOCABULARIES)):
        return None
    with reported(f"{source}: its tokenizer cannot be loaded", "check that its files are whole"):
        return transformers.AutoTokenizer.from_pretrained(home, trust_remote_code=source.trust_remote_code)
