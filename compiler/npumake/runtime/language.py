"""A loaded language model, as its users call it."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.graph.language import LOGITS, TOKENS
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.runtime.chat import chat_prompt
from npumake.runtime.context import TextContext, too_long
from npumake.runtime.executor import Runners

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class LanguageModel:
    """A package with a tokenizer and a KV cache. Several threads may call `run` and `generate`."""

    def __init__(self, package: Package, threads: int) -> None:
        assert package.language and package.kv_cache, "a language model's package has both"
        self._package, self._text, self._threads = package, package.language, threads
        self._sessions: Runners = {each: Session(each.graph()) for each in package.cpu_segments}
        self._idle, self._lock = list[TextContext](), threading.Lock()
        self.cache_length = package.kv_cache.length
        self.inputs, self.outputs = package.interface

    def context(self) -> TextContext:
        """An empty KV cache, whose `feed(tokens)` gives the logits after each token."""
        return TextContext(self._package, self._sessions, self._threads)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """From `input_ids`, as [1, any count of tokens], to the `logits` of one prefill."""
        if TOKENS not in inputs or inputs.keys() - {TOKENS, "attention_mask"}:
            raise NpumakeError(
                f'a language model takes "{TOKENS}", not {listing(inputs) or "nothing"}\n  give only that'
            )
        if np.shape(inputs[TOKENS])[:-1] != (1,) or not np.all(inputs.get("attention_mask", 1)):
            raise NpumakeError(f'"{TOKENS}" must be one text with no padding\n  give it as [1, tokens]')
        with self._borrowed() as context:
            return {LOGITS: context.feed(np.asarray(inputs[TOKENS])[0].tolist())[None]}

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
        """The text after the prompt, piece by piece. At a temperature of 0 each token is the likeliest."""
        if max_new_tokens < 1 or not 0 <= temperature < math.inf:
            raise ConfigError("max_new_tokens must be at least 1, and the temperature 0 or more\n  change them")
        if not (tokens := self.encode(prompt, chat=chat)):
            raise ConfigError("the prompt is empty\n  give some text")
        if len(tokens) > self.cache_length:
            raise too_long(len(tokens), self.cache_length)
        return self._pieces(tokens, self._continued(tokens, max_new_tokens, temperature, seed))

    def _continued(self, tokens: Sequence[int], count: int, temperature: float, seed: int) -> Iterator[int]:
        random = np.random.default_rng(seed)
        with self._borrowed() as context:
            for _ in range(count):
                if context.length == self.cache_length:
                    warn(f"the text ends here, since the cache of {self.cache_length} tokens is full")
                    return
                logits = context.feed(tokens)[-1]
                # The largest of the logits plus Gumbel noise is a draw from their softmax.
                tokens = [int((logits + temperature * random.gumbel(size=logits.shape)).argmax())]
                if tokens[0] in self._text.stop_ids:
                    return
                yield tokens[0]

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
    def _borrowed(self) -> Iterator[TextContext]:
        with self._lock:
            context = self._idle.pop() if self._idle else self.context()
        context.length = 0
        yield context
        self._idle.append(context)
