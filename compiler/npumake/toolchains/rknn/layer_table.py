"""Reads where Rockchip's compiler put each node, from the table of layers in its log."""

import re
from dataclasses import dataclass

from npumake.errors import NpumakeError
from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.graph.model import Graph, Node
from npumake.graph.passes.convert import freeze, thaw
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rknn.constraints import FLOAT_ONLY

_ROW = re.compile(r"\] \d+ +(\w+) +([A-Z]+\d*) +(CPU|NPU|GPU) .* \d+/\d+/\d+ +\d+ +(\S+)")
_TAG = re.compile(r"node(\d+)_")
_CUSTOM = re.compile(r"No lowering found for: .*?node type = (\w+)")
_PLUMBING = ("InputOperator", "OutputOperator", "exDataConvert", "Reshape")
"""Layers that say nothing of where a node's work is done. A Reshape on the CPU only relabels a buffer."""


@dataclass(frozen=True)
class TableRow:
    operator: str
    precision: str
    on_npu: bool
    name: str


def tagged(model: Graph, body: PerTensorGraph) -> Graph:
    """The model with short names for its nodes, since the table cuts long ones and adds to others."""
    numbers, copy = {node.name: number for number, node in enumerate(body.graph.nodes)}, thaw(model)
    for index, node in enumerate(copy.graph):
        node.name = f"node{numbers[node.name]}_" if node.name in numbers else f"other{index}_"
    return freeze(copy)


def missing_operators(log: str) -> list[str]:
    """The operators that the compiler left for the application to supply."""
    return sorted(set(_CUSTOM.findall(log)))


def node_accounts(body: PerTensorGraph, log: str, planned: PerTensorGraph) -> dict[Node, LayerAccount]:
    """An account of each node that has a layer. `planned` is the body before it was respelled."""
    rows = [TableRow(op, kind.lower(), place == "NPU", name) for op, kind, place, name in _ROW.findall(log)]
    if not rows:
        raise NpumakeError("rknn-toolkit2 printed no table of layers that npumake can read\n  use its version 2.5")
    wide = {planned.sources[n.name] for n in planned.graph.nodes if not planned.bits(n) and n.op not in FLOAT_ONLY}
    accounts: dict[Node, LayerAccount] = {}
    for row in sorted(rows, key=lambda each: (not each.on_npu, each.precision != "int8")):
        for number in _TAG.findall(row.name) if row.operator not in _PLUMBING else ():
            node = body.graph.nodes[int(number)]
            accounts[node] = _account(row, body.sources[node.name] in wide)
    return accounts


def _account(row: TableRow, is_wide: bool) -> LayerAccount:
    precision = "float32" if row.precision == "float" else row.precision
    if not row.on_npu:
        return LayerAccount(Device.CPU, precision, f"Rockchip's compiler runs its {row.operator} on the CPU")
    if precision.startswith("int"):
        return LayerAccount(Device.NPU, precision)
    why = "8 bits are too few for it" if is_wide else f"Rockchip's compiler runs its {row.operator} in {precision}"
    return LayerAccount(Device.NPU, precision, why)
