"""Sums up what a vendor's compiler did with the nodes of a quantized graph, under the source's names."""

from collections import defaultdict
from collections.abc import Mapping

from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.graph.model import Node
from npumake.lowering.registry import moves_data
from npumake.quantize.per_tensor.graph import PerTensorGraph


def accounts_by_source(body: PerTensorGraph, accounts: Mapping[Node, LayerAccount]) -> dict[str, LayerAccount]:
    """Give each source the worst account among its nodes. Those that only move values count last."""

    def gravity(node: Node) -> tuple[bool, ...]:
        account = accounts[node]
        computes, is_float = not moves_data(node), account.precision.startswith("float")
        return account.device == Device.CPU, computes, is_float, account.precision != "int8"

    nodes: dict[str, list[Node]] = defaultdict(list)
    for node in (each for each in body.graph.nodes if each in accounts):
        nodes[body.sources[node.name]].append(node)
    return {source: accounts[max(own, key=gravity)] for source, own in nodes.items()}
