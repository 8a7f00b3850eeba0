"""What a graph records for the stages after the import."""

import json
from typing import Any

from npumake.graph.model import Graph

FIXED_INPUTS = "npumake.fixed_inputs"
LOWEST = -3.4028234663852886e38
"""The lowest float32. Every attention mask passes through a Max with it, which is how later stages know a mask."""
MASKED_BELOW = -100.0


def fixed_inputs(graph: Graph) -> dict[str, Any]:
    """The source's inputs that the user turned into constants, with their values."""
    return dict(json.loads(graph.metadata.get(FIXED_INPUTS, "{}")))
