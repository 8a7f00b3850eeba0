"""What a graph records for the stages after the import."""

import json
from dataclasses import dataclass
from typing import Any

from npumake.graph.model import Graph, Node

FIXED_INPUTS = "npumake.fixed_inputs"
ABSORBED = "npumake.absorbed"
DECODING = "npumake.decoding"
UNCHECKED = "npumake.unchecked"
"""Set to the unknown operators that kept the import from being checked against its source."""
UNSPELLED = "npumake.unspelled"
"""Set on a node that the import could not rewrite for the NPU, to the fields of the reason as a JSON list."""
LOWEST = -3.4028234663852886e38
"""The lowest float32. Every attention mask passes through a Max with it, which is how later stages know a mask."""
MASKED_BELOW = -100.0


@dataclass(frozen=True)
class TensorType:
    name: str
    dtype: str | None
    shape: list[int | None] | None
    """None stands for a size, or a rank, that depends on the data."""


def fixed_inputs(graph: Graph) -> dict[str, Any]:
    """The source's inputs that the user turned into constants, with their values."""
    return dict(json.loads(graph.metadata.get(FIXED_INPUTS, "{}")))


def decoding_nodes(graph: Graph) -> list[Node]:
    """Find the nodes that a front end added after the network's last layers to decode their results."""
    names = set(json.loads(graph.metadata.get(DECODING, "[]")))
    return [node for node in graph.nodes if node.name in names]


def unspelled_reason(node: Node) -> list[str]:
    """Return why the import left a node that it would usually rewrite: the rule, the value, the limit and a remedy."""
    return next((json.loads(each.value) for each in node.proto.metadata_props if each.key == UNSPELLED), [])


def source_names(graph: Graph) -> dict[Node, list[str]]:
    """What a user may call each node: its name, its outputs', its weights', and those of what was folded into it."""
    absorbed = json.loads(graph.metadata.get(ABSORBED, "{}"))
    return {
        node: [
            node.name,
            *(tensor.name for tensor in node.outputs),
            *(tensor.name for tensor in node.inputs if tensor.is_constant and tensor.size > 1),
            *absorbed.get(node.name, ()),
        ]
        for node in graph.nodes
    }
