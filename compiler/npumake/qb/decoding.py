"""A language model as qbruntime's users call it: embeddings and a position in, and logits out."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npumake.config.cores import all_cores
from npumake.errors import NpumakeError
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.qb.layouts import listed_arrays
from npumake.runtime.embedded import EmbeddingContext, EmbeddingInput


@dataclass
class BatchParam:
    """One text's share of a call whose input holds several texts, one after another."""

    sequence_length: int
    cache_size: int = 0
    """How many of its tokens come before these."""
    cache_id: int = 0


class Decoding:
    """Keeps a KV cache for each `cache_id`. The inputs are the embeddings, and then those of any encoder."""

    def __init__(self, package: Package) -> None:
        self._package, self._entrance = package, EmbeddingInput(package)
        self._encoder_inputs = package.inputs if package.has_encoder else ()
        self._contexts, self._lock = dict[int, EmbeddingContext](), threading.Lock()
        self._encoded: dict[int, list[Array]] = {}
        """By cache, the encoder's inputs that it was last given."""
        others = [tuple(size or -1 for size in each.shape or ()) for each in self._encoder_inputs]
        self.input_shapes: list[tuple[int, ...]] = [(1, -1, self._entrance.width), *others]
        self.output_shapes: list[tuple[int, ...]] = [(1, -1, package.vocabulary)]

    def infer(self, given: Any, cache_size: int, params: Sequence[BatchParam] | None) -> list[Array]:
        """Give the logits after each token, with the leading axes that the embeddings have."""
        embeddings, *others = listed_arrays(given, ["embeddings", *(each.name for each in self._encoder_inputs)])
        rows = self._rows(embeddings)
        if params and cache_size:
            raise NpumakeError("cache_size: is given beside params\n  give 0, since each BatchParam has its own")
        texts = params or [BatchParam(len(rows), cache_size)]
        counts = [each.sequence_length for each in texts]
        are_whole = all(_is_count(each) and each > 0 for each in counts)
        if not are_whole or sum(counts) != len(rows) or len({each.cache_id for each in texts}) < len(texts):
            raise NpumakeError(
                f"params: has texts of {counts} tokens, and the input has {len(rows)}\n"
                "  give each text its own cache_id and a whole number of tokens from 1, and join them in that order"
            )
        with self._lock:
            contexts = [self._rewound(each, others) for each in texts]
            parts = np.split(rows, np.cumsum(counts)[:-1])
            logits = [context.feed_embeddings(part) for context, part in zip(contexts, parts, strict=True)]
        return [np.concatenate(logits).reshape(*embeddings.shape[:-1], -1)]

    def dump(self, cache_id: int) -> list[bytes]:
        with self._lock:
            return self._context(cache_id).saved()

    def load(self, saved: Sequence[bytes], cache_id: int) -> None:
        with self._lock:
            self._context(cache_id).restore(saved)

    def release(self) -> None:
        """Forget every cache."""
        with self._lock:
            self._contexts, self._encoded = {}, {}

    def _rows(self, embeddings: Array) -> Array:
        shape, width = embeddings.shape, self._entrance.width
        if not (
            embeddings.dtype.kind == "f"
            and len(shape) > 1
            and embeddings.size == shape[-2] * width > 0
            and shape[-1] == width
        ):
            raise NpumakeError(
                f"the input is {embeddings.dtype} of the shape {list(shape)}, but a language model takes one text's "
                f"embeddings\n  give floats of the shape [1, tokens, {width}]; for token ids, use  npumake.load"
            )
        return embeddings.reshape(-1, width)

    def _context(self, cache_id: int) -> EmbeddingContext:
        if not _is_count(cache_id):
            raise NpumakeError(f"cache_id: is {cache_id}\n  give a whole number from 0 on")
        if cache_id not in self._contexts:
            self._contexts[cache_id] = EmbeddingContext(self._package, self._entrance, all_cores())
        return self._contexts[cache_id]

    def _rewound(self, text: BatchParam, encoder_arrays: list[Array]) -> EmbeddingContext:
        """The text's cache, cut back to `cache_size` tokens. The encoder runs again only if its inputs have changed."""
        context = self._context(text.cache_id)
        if not (_is_count(text.cache_size) and text.cache_size <= context.length):
            raise NpumakeError(
                f"cache_size: is {text.cache_size}, but the cache holds {context.length} token(s)\n"
                "  give the count of tokens that come before these, which is 0 for a new text"
            )
        last = self._encoded.get(text.cache_id)
        if encoder_arrays and not (last and all(map(np.array_equal, last, encoder_arrays))):
            pairs = zip(self._encoder_inputs, encoder_arrays, strict=True)
            context.start({each.name: _with_rank(array, len(each.shape or ())) for each, array in pairs})
            self._encoded[text.cache_id] = [each.copy() for each in encoder_arrays]
        context.length = int(text.cache_size)
        return context


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= 0)


def _with_rank(array: Array, rank: int) -> Array:
    """Add or drop leading axes of size 1."""
    while array.ndim > rank and len(array) == 1:
        array = array[0]
    return array.reshape((1,) * (rank - array.ndim) + array.shape)
