"""Reads how a Transformers model turns text into tokens, and how its texts start and end."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npumake.errors import NpumakeError
from npumake.frontends.pytorch.tokenizer import load_tokenizer
from npumake.frontends.source.source import Source
from npumake.graph.language import Text, unfit


def text_of(source: Source, model: Any, home: str | Path) -> Text:
    """`home` is the folder or repository that has the model's tokenizer."""
    remedy = "save the model and its tokenizer into one folder with save_pretrained, and name that"
    if not (backend := getattr(tokenizer := load_tokenizer(source, home), "backend_tokenizer", None)):
        raise NpumakeError(f"{source}: has no tokenizer that npumake can run\n  {remedy}")
    generation, template = model.generation_config, tokenizer.chat_template
    ends = (getattr(each, "eos_token_id", None) for each in (tokenizer, generation, model.config))
    stop_ids = sorted({int(number) for each in ends if each is not None for number in np.ravel(each)})
    special = {name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    text = Text(
        backend.to_str(), stop_ids, template.get("default") if isinstance(template, dict) else template, special
    )
    if not model.config.is_encoder_decoder:
        return text
    count = model.get_output_embeddings().out_features
    never, not_first = (
        sorted(number for number in each or () if 0 <= number < count)
        for each in (generation.suppress_tokens, generation.begin_suppress_tokens)
    )
    return replace(text, opening=_opening(source, model), suppressed_ids=never, suppressed_first_ids=not_first)


def _opening(source: Source, model: Any) -> list[list[int]]:
    """The choices for each token that precedes the text. A speech model is asked for a transcript without times."""

    def setting(name: str) -> Any:
        given = getattr(model.generation_config, name, None)
        return getattr(model.config, name, None) if given is None else given

    if (start := setting("decoder_start_token_id")) is None:
        raise unfit(source, "has no decoder_start_token_id")
    languages, tasks = setting("lang_to_id") or {}, setting("task_to_id") or {}
    fixed = [setting("forced_bos_token_id"), tasks.get("transcribe"), setting("no_timestamps_token_id")]
    later = [[number] for number in fixed if number is not None]
    return [[start], *([sorted(languages.values())] if languages else []), *later]
