"""Refuses calibration samples on which a streaming model's state never moves.

Its ranges would fit only the first step, and evaluation on such samples would not show that.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from npumake.data.samples import Sample
from npumake.errors import ConfigError, NpumakeError
from npumake.graph.feedback import feedback_of, feedback_remedy
from npumake.graph.model import Graph
from npumake.numerics import Array


def require_sequences(graph: Graph, samples: Sequence[Sample]) -> None:
    if (feedback := feedback_of(graph)) and all(sample.steps == 1 for sample in samples):
        raise NpumakeError(
            f'{samples[0]}: has only one step, like every calibration sample, so "{feedback[0].input}" would stay '
            "zeros\n  one file is one sequence: stack its steps along a first axis, as in  numpy.stack(steps)"
        )


class ConstantInputs:
    """Finds the float inputs that are the same in every call, and that an output could be fed back to."""

    def __init__(self, graph: Graph) -> None:
        fed = {each.input for each in feedback_of(graph)}
        self._given = [tensor for tensor in graph.inputs if tensor.name not in fed]
        self._graph, self._first, self._varying = graph, dict[str, Array](), set[str]()

    def add(self, tensors: Mapping[str, Array]) -> None:
        for name in (tensor.name for tensor in self._given if tensor.name not in self._varying):
            if not np.array_equal(self._first.setdefault(name, tensors[name]), tensors[name]):
                self._varying.add(name)

    def refuse(self) -> None:
        """Where no input varies, as with one sample, only an input that holds a single value counts as constant."""
        problems = []
        for tensor in self._given if len(self._given) > 1 else ():
            values = np.unique(self._first[tensor.name])
            is_constant = tensor.name not in self._varying and (self._varying or len(values) == 1)
            if is_constant and tensor.is_float and (remedy := feedback_remedy(self._graph, tensor)):
                value = f"{values[0]:g}" if len(values) == 1 else "[...]"
                problems.append(
                    f'the input "{tensor.name}" is the same in every calibration sample, and an output has its shape'
                    f"{remedy}\n  if it is a constant, give it  {{value: {value}}}  there, or  --input-value "
                    f"{tensor.name}={value};  if it is neither, add samples in which it differs"
                )
        if problems:
            raise ConfigError("\n".join(problems))
