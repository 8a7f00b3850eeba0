"""Reads where the QNN provider put each node, from its trace and its dump of the QNN graphs."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from npumake.files import read_json
from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.graph.model import Graph, Node
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qnn.script import GRAPHS, TRACE

EP_CONTEXT = "com.microsoft.EPContext"
_FLOAT_TYPES = (0x216, 0x232)
"""QNN's numbers for float16 and float32. The HTP computes both in float16."""
_CONVERSIONS = ("Quantize", "Dequantize", "QuantizeLinear", "DequantizeLinear")


def node_accounts(body: PerTensorGraph, compiled: Graph, folder: Path) -> dict[Node, LayerAccount]:
    """An account of each node that onnxruntime's optimizer left standing. `folder` is where it was compiled."""
    nodes = {node.name: node for node in body.graph.nodes}

    def known(name: str) -> Node | None:
        return nodes.get(name) or nodes.get(re.sub(r"(_token_\d+)+$", "", name))

    trace = read_json(folder / TRACE) if (folder / TRACE).exists() else {}
    accounts: dict[Node, LayerAccount] = {}
    for names, operator, is_float in _operations(trace, folder):
        for node in filter(None, map(known, names)):
            if is_float:
                accounts[node] = LayerAccount(Device.NPU, "float16", f"QNN got its {operator} with float tensors")
            elif bits := body.bits(node):
                accounts.setdefault(node, LayerAccount(Device.NPU, f"int{bits}"))
    reasons = {known(each["node_name"]): each["reason"] for each in trace.get("unsupported_nodes") or ()}
    for left in (each for each in compiled.nodes if each.op != EP_CONTEXT):
        if fallen := known(left.name):
            why = " ".join(reasons.get(fallen, f"the QNN provider did not take this {fallen.op}").split())
            accounts[fallen] = LayerAccount(Device.CPU, "float32", why)
    return accounts


def _operations(trace: Mapping[str, Any], folder: Path) -> Iterator[tuple[list[str], str, bool]]:
    """Each QNN operation: the ONNX nodes that it serves, its type, and whether it writes float."""
    for subgraph in trace.get("subgraph_traces") or ():
        graph = read_json(folder / GRAPHS / f"{subgraph['graph_name']}.json")["graph"]
        for mapping in subgraph["op_mappings"]:
            operation = graph["nodes"][mapping["dst_name"]]
            is_float = any(graph["tensors"][name]["data_type"] in _FLOAT_TYPES for name in operation["output_names"])
            names = [each["name"] for each in mapping["sources"] if each["type"] == "OP"]
            if operation["type"] not in _CONVERSIONS:
                yield names, operation["type"], is_float
