"""A loaded language model, as its users call it."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.graph.generation import continued, opened
from npumake.graph.language import LOGITS, PADDING, TOKENS
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.runtime.chat import chat_prompt
from npumake.runtime.context import TextContext, too_long
from npumake.runtime.executor import runner_of
from npumake.runtime.speech import Clip, Transcriber

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class LanguageModel:
    """A package with a tokenizer and a KV cache, and perhaps an encoder. Several threads may call its methods."""

    def __init__(self, package: Package, threads: int) -> None:
        assert package.language and package.kv_cache, "a language model's package has both"
        self._package, self._text, self._threads = package, package.language, threads
        stateless = [*package.cpu_segments, *(package.entry_point.npu_segments if package.has_encoder else ())]
        self._shared = {each: runner_of(package, each, threads) for each in stateless}
        self._idle, self._lock = list[TextContext](), threading.Lock()
        self.cache_length = package.kv_cache.length
        self.inputs, self.outputs = package.interface

    def context(self) -> TextContext:
        """An empty KV cache, whose `feed(tokens)` gives the logits after each token."""
        return TextContext(self._package, self._shared, self._threads)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """From `input_ids`, as [1, any count of tokens], to the `logits` of one prefill.

        A model with an encoder takes that encoder's inputs, and `decoder_input_ids`.
        """
        name, has_encoder = self.inputs[-1].name, self._package.has_encoder
        others = {key: value for key, value in inputs.items() if key != name}
        if name not in inputs or not (has_encoder or others.keys() <= {PADDING}):
            wanted = listing(f'"{each.name}"' for each in self.inputs)
            raise NpumakeError(f"this language model takes {wanted}, not {listing(inputs) or 'nothing'}\n  give that")
        if np.shape(inputs[name])[:-1] != (1,) or not (has_encoder or np.all(others.get(PADDING, 1))):
            raise NpumakeError(f'"{name}" must be one text with no padding\n  give it as [1, tokens]')
        with self.borrowed(self._padded(others) if has_encoder else None) as context:
            return {LOGITS: context.feed(np.asarray(inputs[name])[0].tolist())[None]}

    def encode(self, text: str, *, chat: bool = False) -> list[int]:
        """Tokenize the text. With `chat`, it is a user's message in the model's chat template."""
        if text != text.encode(errors="replace").decode():
            raise ConfigError("the text is not valid Unicode\n  give it as UTF-8")
        if chat:
            return list(self._tokenizer.encode(chat_prompt(self._text, text), add_special_tokens=False).ids)
        return list(self._tokenizer.encode(text).ids)

    def generate(
        self, prompt: str, *, max_new_tokens: int = 64, chat: bool = False, temperature: float = 0.0, seed: int = 0
    ) -> Iterator[str]:
        """The text after the prompt, or an encoder-decoder's answer to it, piece by piece.

        At a temperature of 0 each token is the likeliest.
        """
        if max_new_tokens < 1 or not 0 <= temperature < math.inf:
            raise ConfigError("max_new_tokens must be at least 1, and the temperature 0 or more\n  change them")
        if self.inputs[0].name != TOKENS:
            raise ConfigError(f'the model takes "{self.inputs[0].name}", not text\n  give it clips:  npumake run')
        if not (tokens := self.encode(prompt, chat=chat)):
            raise ConfigError("the prompt is empty\n  give some text")
        if self._package.has_encoder:
            inputs = self._padded({TOKENS: [tokens]})
            return self._pieces([], self._written(inputs, [], max_new_tokens, temperature, seed))
        if len(tokens) > self.cache_length:
            raise too_long(len(tokens), self.cache_length)
        return self._pieces(tokens, self._written(None, tokens, max_new_tokens, temperature, seed))

    def transcribe(self, clip: Clip) -> str:
        """The text that a speech model hears in an audio file."""
        return self._transcriber(clip)

    @cached_property
    def _transcriber(self) -> Transcriber:
        def write(inputs: dict[str, Array], _: float) -> str:
            return str(self._tokenizer.decode([*self._written(inputs, [], self.cache_length + 1)]))

        return Transcriber(self._package, write)

    def _padded(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """An encoder's inputs, with a text that is shorter than the compiled length padded to it."""
        wanted = {each.name: each.shape or [] for each in self._package.inputs}
        if not (TOKENS in inputs and PADDING in wanted and np.ndim(ids := inputs[TOKENS]) == 2):
            return inputs
        if (missing := wanted[TOKENS][1] - np.shape(ids)[1]) < 0:
            raise NpumakeError(
                f"the text has {np.shape(ids)[1]} tokens, but the package's encoder takes {wanted[TOKENS][1]}\n"
                f"  shorten it, or build the package with  inputs: {{{TOKENS}: {{shape: [1, N]}}}}"
            )
        if np.shape(mask := inputs.get(PADDING, np.ones_like(ids))) != np.shape(ids):
            return inputs
        return {**inputs, TOKENS: np.pad(ids, [(0, 0), (0, missing)]), PADDING: np.pad(mask, [(0, 0), (0, missing)])}

    def _written(
        self, encoded: Mapping[str, Any] | None, prompt: list[int], count: int, temperature: float = 0, seed: int = 0
    ) -> Iterator[int]:
        """Up to `count` tokens after the prompt or, given an encoder's inputs, after the model's own opening."""
        with self.borrowed(encoded) as context:
            prompt = prompt or opened(context.feed, self._text)[1]
            for number, token in enumerate(continued(context.feed, self._text, prompt, temperature, seed), 1):
                yield token
                if number == count:
                    return
                if context.length == self.cache_length:
                    warn(f"the text ends here, since the cache of {self.cache_length} tokens is full")
                    return

    def _pieces(self, prompt: list[int], tokens: Iterator[int]) -> Iterator[str]:
        """Decode tokens to text as they come.

        A token may be part of a character, and its spacing depends on the last.
        """
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(ids=prompt, skip_special_tokens=True)
        for token in tokens:
            try:
                piece = stream.step(self._tokenizer, token)
            except Exception:  # The library raises nothing narrower, for byte tokens that are no UTF-8.
                stream = DecodeStream(ids=[token], skip_special_tokens=True)
                piece = "\ufffd" + self._tokenizer.decode([token]).strip("\ufffd")
            if piece:
                yield piece

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        return self._text.load_tokenizer()

    @contextmanager
    def borrowed(self, encoded: Mapping[str, Any] | None = None) -> Iterator[TextContext]:
        """An empty context for one block, started on any inputs of the encoder. Later calls use its memory again."""
        with self._lock:
            context = self._idle.pop() if self._idle else self.context()
        try:
            context.length = 0
            if encoded is not None:
                context.start(encoded)
            yield context
        finally:
            self._idle.append(context)
