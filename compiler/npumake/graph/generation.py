"""The loop by which a language model writes, for the float model and for a package alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from npumake.graph.language import LOGITS, PAST, POSITIONS, Decoder, Text
from npumake.graph.model import Graph
from npumake.graph.session import Session
from npumake.graph.steps import JOINED, encoder_nodes, step_graph
from npumake.numerics import Array

Feed = Callable[[Sequence[int]], Array]
"""Adds tokens to one text, and gives the logits after each."""


def opened(feed: Feed, text: Text) -> tuple[list[int], list[int]]:
    """Choose the tokens that come before what an encoder-decoder writes. Return them, and those not yet fed."""
    tokens, fed = list[int](), 0
    for choices in text.opening:
        if len(choices) > 1:
            logits, fed = feed(tokens[fed:])[-1], len(tokens)
            choices = [choices[int(logits[choices].argmax())]]
        tokens += choices
    return tokens, tokens[fed:]


def continued(feed: Feed, text: Text, prompt: Sequence[int], temperature: float = 0, seed: int = 0) -> Iterator[int]:
    """Feed the prompt, and yield tokens up to the end of the text. Each is fed only when the next is asked for."""
    random, suppressed = np.random.default_rng(seed), text.suppressed_ids + text.suppressed_first_ids
    while True:
        logits = feed(prompt)[-1]
        # The largest of the logits plus Gumbel noise is a draw from their softmax.
        scores = logits + temperature * random.gumbel(size=logits.shape) if temperature else logits.copy()
        scores[suppressed] = -np.inf
        prompt, suppressed = [int(scores.argmax())], text.suppressed_ids
        if prompt[0] in text.stop_ids:
            return
        yield prompt[0]


class FloatDecoder:
    """Runs an imported encoder-decoder in float, with a KV cache. Several threads may use it at once."""

    def __init__(self, graph: Graph, decoder: Decoder) -> None:
        self._decoder, step = decoder, step_graph(graph, decoder, None, None)
        before = encoder_nodes(step, decoder)
        self._encoder = Session(step.part(before))
        self._pasts = [each for each in step.inputs if each.name.startswith(PAST)]
        joined = [step.tensors[JOINED + each.name.removeprefix(PAST)] for each in self._pasts]
        nodes = [node for node in step.nodes if node not in before]
        self._step = Session(step.extract(nodes, step.boundary(nodes)[0], [*step.outputs, *joined]))

    def start(self, inputs: Mapping[str, Array]) -> Feed:
        """Run the encoder, and start a text that follows from it."""
        known, length = self._encoder.run(inputs), 0
        known |= {each.name: np.zeros([size or 0 for size in each.dims or ()], each.dtype) for each in self._pasts}

        def feed(tokens: Sequence[int]) -> Array:
            nonlocal length
            given = {self._decoder.tokens: np.array([tokens]), POSITIONS: length + np.arange(len(tokens))[None]}
            results, length = self._step.run(known | given), length + len(tokens)
            known.update((each.name, results[JOINED + each.name.removeprefix(PAST)]) for each in self._pasts)
            return np.asarray(results[LOGITS][0])

        return feed
