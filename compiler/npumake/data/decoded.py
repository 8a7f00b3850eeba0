"""The decoder's part of an encoder-decoder's sample: what the float model itself writes for it."""

import zlib
from collections.abc import Mapping
from functools import cached_property
from itertools import islice

import numpy as np

from npumake.graph.generation import FloatDecoder, continued, opened
from npumake.graph.language import LOGITS, POSITIONS, TEXT_SPACING, Decoder
from npumake.graph.model import Graph
from npumake.numerics import Array

STRAY_SHARE = 4
"""One part in so many of a passage has tokens from all over the vocabulary."""


class DecodedPassages:
    """Fills the decoder's passage with texts that do not see each other.

    Most are copies of the float model's greedy text. After their opening, later copies move to later positions, so that
    short texts meet all that a long one will. The last is of random tokens, since a few samples use few of the words
    that other inputs will, and ranges that fit only those would clip the rest.
    """

    def __init__(self, graph: Graph, decoder: Decoder) -> None:
        self._graph, self._decoder, length = graph, decoder, graph.tensors[POSITIONS].shape[1]
        self._strays = length // STRAY_SHARE
        self._length = length - self._strays

    @cached_property
    def _float_model(self) -> FloatDecoder:
        return FloatDecoder(self._graph, self._decoder)

    def tensors(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The decoder's inputs that go with these inputs of the encoder."""
        feed, text = self._float_model.start(inputs), self._decoder.text
        opening, unfed = opened(feed, text)
        tokens = [*opening, *islice(continued(feed, text, unfed), max(self._length - len(opening), 0))]
        copy, place = np.divmod(np.arange(self._length), len(tokens))
        gap = copy * max(self._decoder.positions - len(tokens), 0) // max(copy[-1], 1)
        positions = copy * TEXT_SPACING + place + gap * (place >= len(opening))
        strays, stray_positions = self._stray_text(inputs, opening[0])
        return {
            self._decoder.tokens: np.append(np.array(tokens, np.int64)[place], strays)[None],
            POSITIONS: np.append(positions, (copy[-1] + 1) * TEXT_SPACING + stray_positions)[None],
        }

    def _stray_text(self, inputs: Mapping[str, Array], first: int) -> tuple[Array, Array]:
        """Random tokens after the model's first, at rising positions. They are the same for the same inputs."""
        random = np.random.default_rng([zlib.crc32(inputs[name].tobytes()) for name in sorted(inputs)])
        tokens = random.integers(self._graph.tensors[LOGITS].shape[-1], size=self._strays)
        positions = np.sort(random.choice(self._decoder.positions, self._strays, replace=False))
        tokens[:1], positions[:1] = first, 0
        return tokens, positions
