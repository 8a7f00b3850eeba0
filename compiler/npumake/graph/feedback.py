"""A streaming model's state: the inputs that are fed from its outputs, and their values along a sequence."""

import json
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np

from npumake.files import canonical_json
from npumake.graph.entry_points import Feedback
from npumake.graph.interface import TensorType
from npumake.graph.model import Graph, Tensor
from npumake.numerics import Array

KEY = "npumake.feedback"


def feedback_of(graph: Graph) -> tuple[Feedback, ...]:
    """The pairs that the user declared when the graph was imported."""
    return tuple(Feedback(*pair) for pair in json.loads(graph.metadata.get(KEY, "[]")))


def feedback_metadata(feedback: Sequence[Feedback]) -> dict[str, str]:
    return {KEY: canonical_json([[each.input, each.output] for each in feedback]).decode()} if feedback else {}


def looped_tensors(graph: Graph) -> list[str]:
    """Name the tensors on a path from a fed-back input to its own output. Their errors come back at every step."""
    found: list[Tensor] = []
    for each in feedback_of(graph):
        start, end = graph.tensors[each.input], graph.tensors[each.output]
        before = graph.ancestors([graph.producer[end]] if end in graph.producer else [])
        loop = graph.descendants(graph.consumers[start]) & before
        found += [start, end, *(tensor for node in graph.nodes if node in loop for tensor in node.outputs)]
    return [tensor.name for tensor in dict.fromkeys(found)]


def outputs_like(graph: Graph, tensor: Tensor) -> list[str]:
    """Name the outputs that have an input's shape and type, and so could be fed back to it."""
    return [each.name for each in graph.outputs if (each.dtype, each.dims) == (tensor.dtype, tensor.dims)]


def feedback_remedy(graph: Graph, tensor: Tensor) -> str:
    """Say how to feed an input from the output whose name is most like its own. It is empty if no output fits."""
    taken = {each.output for each in feedback_of(graph)}
    if not (fitting := [name for name in outputs_like(graph, tensor) if name not in taken]):
        return ""
    output = max(fitting, key=lambda name: SequenceMatcher(None, name, tensor.name).ratio())
    key, value = (name if name.isidentifier() else json.dumps(name) for name in (tensor.name, output))
    return (
        f'\n  if "{tensor.name}" is a streaming model\'s state, save each sequence of steps as one file without it, and'
        f" set  inputs: {{{key}: {{from: {value}}}}}  or  --input-from {tensor.name}={output}"
    )


class CarriedState:
    """The values of the fed-back inputs along one sequence: zeros at first, and then the last step's outputs."""

    def __init__(self, feedback: Sequence[Feedback], inputs: Iterable[Tensor | TensorType]) -> None:
        self._feedback, fed = feedback, {each.input for each in feedback}
        self.values = {t.name: np.zeros(np.array(t.shape, int), t.dtype) for t in inputs if t.name in fed}

    def advance(self, outputs: Mapping[str, Array]) -> None:
        """Take the next values from one step's outputs. They are copied, since the caller may change its own."""
        self.values |= {each.input: outputs[each.output].copy() for each in self._feedback if each.output in outputs}
