"""A language model's loop over one text: it calls the prefill and the decode, and keeps their KV cache."""

from collections.abc import Sequence

import numpy as np

from npumake.errors import NpumakeError
from npumake.graph.entry_points import DECODE, PREFILL
from npumake.graph.language import KEY_POSITIONS, LOGITS, PAST, POSITIONS, TOKENS
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.runtime.executor import Executor, Runners, cannot_run
from npumake.toolchains.registry import toolchain_of

_NEVER = np.iinfo(np.int64).max
"""The position of a row that holds no token, which the mask then hides."""


class TextContext:
    """One text's KV cache, which holds `length` tokens. Setting that lower forgets the later ones."""

    def __init__(self, package: Package, sessions: Runners, threads: int) -> None:
        """`sessions` run the CPU segments. They hold no state, so contexts share them."""
        cache = package.kv_cache
        assert cache, "only a package with a KV cache has a context"
        self._capacity, self.length = cache.length, 0
        self._chunk, self._vocabulary = package.entry_point.tokens, int(np.array(package.outputs[0].shape)[-1])
        segments = [*dict.fromkeys(each for entry in package.entry_points.values() for each in entry.npu_segments)]
        programs = [segment.programs[package.scheme] for segment in segments]
        cached = toolchain_of(package.target).cached_runners(programs, cache, package.target, threads)
        if cached is None:
            raise cannot_run(package)
        runners = dict(sessions)
        runners.update((each, runner) for each, runner in zip(segments, cached.runners, strict=True) if runner)
        self._caches = cached.tensors
        self._executor = Executor(package, threads, runners)

    def feed(self, tokens: Sequence[int]) -> Array:
        """Adds tokens, and gives the logits after each, as [token, vocabulary]. How they are grouped changes no bit."""
        given = np.asarray(tokens)
        if not given.size:
            raise NpumakeError("there are no tokens\n  give at least one id")
        if given.ndim != 1 or given.dtype.kind not in "iu":
            raise NpumakeError(f"the tokens are {given.dtype} of the shape {list(given.shape)}\n  give a list of ids")
        if given.min() < 0 or given.max() >= self._vocabulary:
            raise NpumakeError(
                f"the tokens' ids must be from 0 to {self._vocabulary - 1}\n  use the model's own tokenizer"
            )
        if self.length + len(given) > self._capacity:
            raise too_long(self.length + len(given), self._capacity)
        logits = np.empty((len(given), self._vocabulary), np.float32)
        start, end = self.length, self.length + len(given)
        while self.length < end:
            # A program writes its tokens' rows at the end of the cache, so the prefill needs those to be free.
            size = self._chunk if end - self.length > 1 and self.length + self._chunk <= self._capacity else 1
            part = slice(self.length - start, self.length - start + size)
            logits[part] = self._step(given[part], size)
        return logits

    def _step(self, tokens: Array, size: int) -> Array:
        """Call the entry point for `size` tokens. A short chunk repeats its last token, and those rows are not kept."""
        first, count, rows = self.length, len(tokens), np.arange(self._capacity - size)
        inputs = {
            TOKENS: np.pad(tokens, (0, size - count), "edge").astype(np.int64)[None],
            POSITIONS: np.arange(first, first + size)[None],
            PAST + KEY_POSITIONS: np.where(rows < first, rows, _NEVER),
        }
        logits = self._executor.run(inputs, PREFILL if size == self._chunk else DECODE)[LOGITS]
        for cache in self._caches:
            cache[first : first + count] = cache[len(rows) : len(rows) + count]
        self.length += count
        return logits[0, :count]


def too_long(count: int, capacity: int) -> NpumakeError:
    return NpumakeError(
        f"the text has {count} tokens, but the package's cache holds {capacity}\n"
        "  shorten it, or build the package with a larger llm.cache_length"
    )
