"""The decoder's part of an encoder-decoder's sample: what the float model itself writes for it."""

from collections.abc import Mapping
from functools import cached_property
from itertools import islice

import numpy as np

from npumake.graph.generation import FloatDecoder, continued, opened
from npumake.graph.language import POSITIONS, TEXT_SPACING, Decoder
from npumake.graph.model import Graph
from npumake.numerics import Array


class DecodedPassages:
    """Fills the decoder's passage with copies of the float model's greedy text, which do not see each other.

    After their opening, later copies move to later positions, so that short texts meet all that a long one will.
    """

    def __init__(self, graph: Graph, decoder: Decoder) -> None:
        self._graph, self._decoder, self._length = graph, decoder, graph.tensors[POSITIONS].shape[1]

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
        return {self._decoder.tokens: np.array(tokens, np.int64)[None, place], POSITIONS: positions[None]}
