"""A language model's loop over one text: it calls the prefill and the decode, and keeps their KV cache."""

from collections.abc import Mapping, Sequence

import numpy as np

from npumake.errors import NpumakeError
from npumake.graph.entry_points import ENCODE
from npumake.graph.language import DECODER_TOKENS, KEY_POSITIONS, LOGITS, PAST, POSITIONS, TOKENS
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.runtime.executor import Executor, Runners, cannot_run
from npumake.runtime.inputs import checked_inputs
from npumake.toolchains.registry import toolchain_of

_NEVER = np.iinfo(np.int64).max
"""The position of a row that holds no token, which the mask then hides."""


class TextContext:
    """One text's KV cache, which holds `length` tokens. Setting that lower forgets the later ones."""

    def __init__(self, package: Package, shared: Runners, threads: int) -> None:
        """`shared` runs the segments that hold no state: the CPU's and an encoder's."""
        cache, self._package = package.kv_cache, package
        assert cache, "only a package with a KV cache has a context"
        self._capacity, self.length, steps = cache.length, 0, package.steps
        self._vocabulary = package.vocabulary
        self._steps = sorted((entry.tokens, entry.span, name) for name, entry in steps.items())
        segments = [*dict.fromkeys(each for entry in steps.values() for each in entry.npu_segments)]
        programs = [segment.programs[package.scheme] for segment in segments]
        cached = toolchain_of(package.target).cached_runners(programs, cache, package.target, threads)
        if cached is None:
            raise cannot_run(package)
        self._caches, self._encoded = cached.tensors, dict[str, Array]()
        self._executor = Executor(package, threads, {**shared, **dict(zip(segments, cached.runners, strict=True))})

    def start(self, inputs: Mapping[str, Array]) -> None:
        """Run the package's encoder on its inputs, and start an empty text that follows from them."""
        entry = self._package.entered_at(ENCODE).entry_point
        tensors = self._executor.run(checked_inputs(self._package, entry.inputs, inputs), ENCODE)
        self._encoded, self.length = {each.name: tensors[each.name] for each in entry.outputs}, 0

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
        return self._extend(given)

    def saved(self) -> list[bytes]:
        """The part of each cached tensor that is in use."""
        return [each[: self.length].tobytes() for each in self._caches]

    def restore(self, saved: Sequence[bytes]) -> None:
        """Put back what `saved` gave, in a context of the same package."""
        sizes = [each[0].nbytes for each in self._caches]
        length = len(saved[0]) // sizes[0] if saved else 0
        if [*map(len, saved)] != [length * size for size in sizes] or length > self._capacity:
            raise NpumakeError("the saved cache does not fit this package\n  give one that it dumped, whole")
        for cache, data in zip(self._caches, saved, strict=True):
            cache[:length] = np.frombuffer(data, cache.dtype).reshape(length, *cache.shape[1:])
        self.length = length

    def _extend(self, given: Array) -> Array:
        """Add ids, or rows of embeddings, in as few calls as possible."""
        if self._package.has_encoder and not self._encoded:
            raise NpumakeError("the decoder has nothing to attend to\n  call  start(inputs)  first")
        if self.length + len(given) > self._capacity:
            raise too_long(self.length + len(given), self._capacity)
        logits = np.empty((len(given), self._vocabulary), np.float32)
        start, end, chunk = self.length, self.length + len(given), self._steps[-1][0]
        while self.length < end:
            # A program writes its tokens' rows at the end of the slots that it reads, so those must be free.
            size = chunk if end - self.length > 1 and self.length + chunk <= self._capacity else 1
            part = slice(self.length - start, self.length - start + size)
            logits[part] = self._step(given[part], size)
        return logits

    def _step(self, tokens: Array, size: int) -> Array:
        """Call the entry point for `size` tokens that reads the fewest slots.

        A short chunk repeats its last token, and those rows are not kept.
        """
        first, count = self.length, len(tokens)
        span, name = next((span, name) for each, span, name in self._steps if each == size and first + size <= span)
        rows, chunk = np.arange(span - size), tokens.take(range(size), axis=0, mode="clip")
        inputs = {
            **self._token_inputs(chunk),
            POSITIONS: np.arange(first, first + size)[None],
            PAST + KEY_POSITIONS: np.where(rows < first, rows, _NEVER),
        }
        logits = self._executor.run(self._encoded | inputs, name)[LOGITS]
        for cache in self._caches:
            cache[first : first + count] = cache[len(rows) : len(rows) + count]
        self.length += count
        return logits[0, :count]

    def _token_inputs(self, chunk: Array) -> dict[str, Array]:
        return {DECODER_TOKENS if self._encoded else TOKENS: chunk.astype(np.int64)[None]}


def too_long(count: int, capacity: int) -> NpumakeError:
    return NpumakeError(
        f"the text has {count} tokens, but the package's cache holds {capacity}\n"
        "  shorten it, or build the package with a larger llm.cache_length"
    )
