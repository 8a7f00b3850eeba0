"""What a graph records of weights that its source held as integers. The graph itself has their real values."""

import json
from typing import NamedTuple

from npumake.graph.model import Graph

WEIGHT_STEPS = "npumake.weight_steps"


class WeightSteps(NamedTuple):
    scale: list[float]
    """For each output channel, or one for all."""
    bits: int
    """What the integers need, signed, once their zero point is taken away."""


def weight_steps(graph: Graph) -> dict[str, WeightSteps]:
    """Return the steps of the source's integer weights, by the name of the node that multiplies with them."""
    return {name: WeightSteps(*each) for name, each in json.loads(graph.metadata.get(WEIGHT_STEPS, "{}")).items()}
