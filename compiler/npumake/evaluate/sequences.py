"""Runs a model along one sample's steps, with its own state fed back, and joins the steps' outputs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npumake.graph.feedback import CarriedState, feedback_of
from npumake.graph.model import Graph
from npumake.numerics import Array

Run = Callable[[Mapping[str, Array]], dict[str, Array]]


def streamed(graph: Graph, run: Run) -> Run:
    """Start a sequence. The function that this returns runs one step, and adds the state that the last one left."""
    state = CarriedState(feedback_of(graph), graph.inputs)

    def step(inputs: Mapping[str, Array]) -> dict[str, Array]:
        state.advance(tensors := run({**inputs, **state.values}))
        return tensors

    return step


def stacked_outputs(steps: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Stack each output along a new first axis. One whose shape varies is kept by step, as NAME.0, NAME.1 and so on."""
    stacked: dict[str, Array] = {}
    for name in steps[0]:
        arrays = [step[name] for step in steps]
        if len({array.shape for array in arrays}) == 1:
            stacked[name] = np.stack(arrays)
        else:
            stacked |= {f"{name}.{number}": array for number, array in enumerate(arrays)}
    return stacked
