"""What a graph records of its source model's interface."""

import json
from typing import Any

from npumake.graph.model import Graph

FIXED_INPUTS = "npumake.fixed_inputs"


def fixed_inputs(graph: Graph) -> dict[str, Any]:
    """The source's inputs that the user turned into constants, with their values."""
    return dict(json.loads(graph.metadata.get(FIXED_INPUTS, "{}")))
