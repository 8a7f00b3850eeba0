"""Limits on a source model, far above real ones, so that an absurd file is refused at once."""

import onnx

from npumake.errors import NpumakeError, listing
from npumake.graph.model import Graph, subgraphs

MIN_OPSET = 7
MAX_NODES = 200_000
MAX_SUBGRAPH_DEPTH = 16
MAX_TENSOR_ELEMENTS = 1 << 30


def check_structure(graph: Graph, label: str) -> None:
    if graph.opset < MIN_OPSET:
        raise NpumakeError(f"{label}: has opset {graph.opset}; the oldest taken is {MIN_OPSET}\n  export it again")
    nodes, depth = 0, -1
    level: list[onnx.GraphProto] = [graph.proto.graph]
    while level:
        nodes, depth = nodes + sum(len(each.node) for each in level), depth + 1
        level = [inner for each in level for node in each.node for inner in subgraphs(node)]
    if nodes > MAX_NODES:
        raise NpumakeError(f"{label}: has {nodes:,} nodes; the limit is {MAX_NODES:,}\n  split the model")
    if depth > MAX_SUBGRAPH_DEPTH:
        raise NpumakeError(
            f"{label}: nests subgraphs {depth} deep; the limit is {MAX_SUBGRAPH_DEPTH}\n  flatten its control flow"
        )


def check_sizes(graph: Graph, label: str) -> None:
    if over := [f'"{t.name}" {list(t.shape)}' for t in graph.tensors.values() if t.size > MAX_TENSOR_ELEMENTS]:
        raise NpumakeError(
            f"{label}: has tensors over the limit of {MAX_TENSOR_ELEMENTS:,} elements: {listing(over)}\n"
            "  use smaller inputs, or split the model"
        )
