"""One text's way through a language model: its KV cache, and the two programs that read and extend it."""

from collections.abc import Sequence

import numpy as np

from npumake import numerics
from npumake.config.target import NativeTarget
from npumake.errors import NpumakeError
from npumake.graph.language import KEY_POSITIONS, LOGITS, PAST, POSITIONS, TOKENS
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.package.mxq import Package
from npumake.toolchains.native.runner import quantized_inputs
from npumake.toolchains.native.sim.compute import using_threads
from npumake.toolchains.native.sim.machine import Machine, loaded_dram

_NEVER = np.iinfo(np.int64).max
"""The position of a row that holds no token, which the mask then hides."""


class Context:
    """`length` tokens are in its cache. Setting that lower forgets the later ones."""

    def __init__(self, package: Package, head: Session, threads: int) -> None:
        prefill = package.schedules[package.scheme]
        assert package.language and prefill.decode, "only a language model has a context"
        self._capacity, self._chunk = package.language.cache_length, package.language.prefill_chunk
        self._head, self._threads, self.length = head, threads, 0
        self._bodies = {1: prefill.decode.body, self._chunk: prefill.body}
        dram = loaded_dram(*self._bodies.values())
        self._machines = {
            size: Machine(body, NativeTarget.of(package.target), dram) for size, body in self._bodies.items()
        }
        self._caches = [port.region.of(dram) for port in prefill.body.inputs if port.name.startswith(PAST)]
        self._vocabulary = next(port for port in prefill.body.outputs if port.name == LOGITS).region.shape[-1]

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
        """A short chunk repeats its last token, and those rows are not kept."""
        body, first, count = self._bodies[size], self.length, len(tokens)
        rows = np.arange(self._capacity - size)
        tensors = self._head.run(
            {
                TOKENS: np.pad(tokens, (0, size - count), "edge").astype(np.int64)[None],
                POSITIONS: np.arange(first, first + size)[None],
                PAST + KEY_POSITIONS: np.where(rows < first, rows, _NEVER),
            }
        )
        ports = [port for port in body.inputs if not port.name.startswith(PAST)]
        stored = quantized_inputs(ports, tensors)
        with using_threads(self._threads):
            results = self._machines[size].run(stored)
        for cache in self._caches:
            cache[:, :, first : first + count] = cache[:, :, len(rows) : len(rows) + count]
        self.length += count
        port = next(port for port in body.outputs if port.name == LOGITS)
        return np.asarray(numerics.dequantize(results[LOGITS][:, :count], port.scale, port.zero_point)[0])


def too_long(count: int, capacity: int) -> NpumakeError:
    return NpumakeError(
        f"the text has {count} tokens, but the package's cache holds {capacity}\n"
        "  shorten it, or build the package with a larger llm.cache_length"
    )
