"""Tensors that lowering does not store unless the body's edge falls on them, and that follow from a neighbour.

Calibration leaves these out, which in a transformer is nearly half of all values. The quantizer derives any it meets.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.ops.arithmetic import per_channel
from npumake.lowering.regions import TableRegion, table_regions
from npumake.lowering.registry import operators
from npumake.numerics import Array


@dataclass(frozen=True)
class BeforeBias:
    biased: Tensor
    bias: Array
    """By channel."""


def floats_among(nodes: Iterable[Node]) -> list[Node]:
    """The nodes that are NPU operators, and read and write only float32 tensors of known sizes."""
    return [
        node
        for node in nodes
        if node.op in operators() and node.operands
        if all(t.size and t.dtype == np.float32 for t in (*node.operands, *node.outputs))
    ]


def derivable_tensors(graph: Graph, axes: Mapping[Tensor, int]) -> dict[Tensor, TableRegion | BeforeBias]:
    """Finds the tensors inside a table's function, and products before a bias, with how each is derived."""
    found: dict[Tensor, TableRegion | BeforeBias] = {}
    floats = floats_among(graph.nodes)
    for region in table_regions(graph, floats, set(graph.outputs)):
        for count, node in enumerate(region.nodes[:-1], 1):
            found[node.output] = replace(region, nodes=region.nodes[:count])
    for node in floats:
        product = node.operands[0]
        made_by = graph.producer[product].op if product in graph.producer else None
        if node.op == "Add" and made_by in ("Conv", "Gemm", "MatMul") and graph.consumers[product] == [node]:
            alike = (product.shape, axes[product]) == (node.output.shape, axes[node.output]) and product.shape
            constant = next((t.array for t in node.inputs if t.is_constant), None)
            bias = None if constant is None or not alike else per_channel(constant, product.shape, axes[product])
            if (
                bias is not None
                and np.isfinite(bias).all()
                and node.output not in found
                and product not in graph.outputs
            ):
                found[product] = BeforeBias(node.output, bias)
    return found
