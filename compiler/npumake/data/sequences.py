"""Turns samples into calls of the float model. A streaming model's sample is a sequence, with a call for each step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from npumake.data.choice import representative
from npumake.data.samples import Prepared, Reader, Sample, naming
from npumake.graph.feedback import CarriedState, feedback_of
from npumake.graph.model import Graph
from npumake.graph.session import Session

STEPS_USED = 16
"""For each sequence, where a stage needs only some calls."""


class FloatCalls:
    """Gives all the inputs of each call, with the state that the float model has by then. Any thread may use it."""

    def __init__(self, graph: Graph, reader: Reader) -> None:
        self._graph, self._reader, self._feedback = graph, reader, feedback_of(graph)
        outputs = [*dict.fromkeys(graph.tensors[each.output] for each in self._feedback)]
        self._session = Session(graph.exposing(outputs)) if outputs else None

    def of(self, sample: Sample) -> Iterator[Prepared]:
        state = CarriedState(self._feedback, self._graph.inputs)
        for step in self._reader.steps(sample):
            yield (call := replace(step, tensors=step.tensors | state.values))
            if self._session:
                with naming(sample):
                    state.advance(self._session.run(call.tensors))

    def spread_over(self, samples: Sequence[Sample], most: int | None = None) -> Iterator[tuple[Sample, Prepared]]:
        """Yield up to `most` calls, each with its sample, from all over the samples and all along each sequence."""
        calls = [(number, step) for number, sample in enumerate(samples) for step in range(sample.steps)]
        wanted = set(representative(calls, min(most or len(calls), STEPS_USED * len(samples))))
        for number, last in dict(sorted(wanted)).items():
            steps = enumerate(islice(self.of(samples[number]), last + 1))
            yield from ((samples[number], call) for step, call in steps if (number, step) in wanted)
