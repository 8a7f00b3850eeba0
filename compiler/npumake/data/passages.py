"""Plain text as a language model's samples: passages of equal length."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from npumake.config.data import Data
from npumake.data.choice import keep_chosen, spread_order
from npumake.data.find import find_files, read_listing
from npumake.errors import NpumakeError, listing, warn
from npumake.graph.language import POSITIONS, TOKENS, Decoder
from npumake.numerics import Array

USUAL_COUNT = 40
"""Without `samples`, at most so many passages are taken."""
MAX_BYTES = 1 << 25


@dataclass(frozen=True)
class Passage:
    tokens: tuple[int, ...]
    gap: int
    """Calibration puts so many positions between the first token and the rest, to meet all that a long text will."""

    def tensors(self, with_gap: bool = True) -> dict[str, Array]:
        positions = np.arange(len(self.tokens))
        positions[1:] += self.gap * with_gap
        return {TOKENS: np.array([self.tokens], np.int64), POSITIONS: positions[None]}


def read_passages(data: Data, decoder: Decoder, length: int) -> tuple[list[Passage], list[int]]:
    """Return passages from all over the text, and the order in which they were chosen, as positions among them.

    The files are one text, with the model's end-of-text token between them.
    """
    tokenizer, files = decoder.text.load_tokenizer(), find_files(data.sources, text=True)
    start = tokenizer.encode("").ids[:1]  # What the model has before any text, if anything.
    tokens: list[int] = []
    for encoding in tokenizer.encode_batch_fast(_texts(files), add_special_tokens=False):
        tokens += (decoder.text.stop_ids[:1] if tokens else []) + encoding.ids
    if (count := len(tokens) // (size := length - len(start))) == 0:
        raise NpumakeError(
            f"{listing(map(str, data.sources))}: the text has {len(tokens)} tokens, and one passage needs {size}\n"
            "  give more text, or lower llm.passage_length"
        )
    if data.limit is not None and count < data.limit:
        warn(f"{data.sources[0]}: {data.limit} passages were asked for, but the text has only {count}")
    chosen = list(islice(spread_order(range(count)), data.limit or USUAL_COUNT))
    starts, order = keep_chosen(range(0, count * size, size), chosen)
    gaps = gaps_for(order, decoder.positions - length)
    return [Passage((*start, *tokens[at : at + size]), gaps[place]) for place, at in enumerate(starts)], order


def gaps_for(order: Sequence[int], widest: int) -> dict[int, int]:
    """Every other passage has no gap, and the rest spread over the model's positions, whatever their count."""
    return {place: rank % 2 * int(widest * (1 - rank // 2 * 0.618 % 1)) for rank, place in enumerate(order)}


def _texts(files: Sequence[Path]) -> list[str]:
    if tables := [str(file) for file in files if file.suffix.lower() != ".txt"]:
        raise NpumakeError(f"{listing(tables, most=3)}: a language model takes plain text\n  give only .txt files")
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise NpumakeError(
            f"{files[0].parent}: the text is over the limit of {MAX_BYTES >> 20} MiB\n  give a part of it"
        )
    return [text for file in files if (text := re.sub("\r\n?", "\n", read_listing(file))).strip()]
