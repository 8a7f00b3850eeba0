"""Finds which nodes onnxruntime runs as integer kernels, from its own optimized graph."""

import re
from collections.abc import Iterator

from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.passes.convert import freeze, thaw
from npumake.lowering.encodings import picks_values
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.cpu.constraints import FLOAT_ONLY
from npumake.toolchains.cpu.session import optimized

_IN_INTEGERS = LayerAccount(Device.NPU, "int8")


def node_accounts(body: PerTensorGraph, quantized: Graph) -> dict[Node, LayerAccount]:
    """An account of each node that `quantized` still has. One that only moves rounded values loses nothing in float."""
    model, numbers = thaw(quantized), {node.name: number for number, node in enumerate(body.graph.nodes)}
    written = {node.name for node in quantized.nodes}
    for each in model.graph:  # The optimizer builds its nodes' names from these.
        each.name = f"<{numbers[each.name]}>" if each.name in numbers else None
    names = " ".join(node.name for node in _integer_kernels(optimized(freeze(model))))
    integer_kernels = set(map(int, re.findall(r"<(\d+)>", names)))
    return {
        node: _account(body, node, number in integer_kernels)
        for number, node in enumerate(body.graph.nodes)
        if node.name in written
    }


def _integer_kernels(graph: Graph) -> Iterator[Node]:
    """The nodes that read integers, which come from a QuantizeLinear or from another such node."""
    integers: set[Tensor] = set()
    for node in graph.nodes:
        if node.op == "QuantizeLinear":
            integers.update(node.outputs)
        elif node.op != "DequantizeLinear" and integers.intersection(node.operands):
            integers.update(() if node.op.endswith("ToFloat") else node.outputs)
            yield node


def _account(body: PerTensorGraph, node: Node, is_integer_kernel: bool) -> LayerAccount:
    lacking = f"onnxruntime has no integer kernel for this {node.op}"
    if body.bits(node) is None:
        return LayerAccount(Device.NPU, "float32", lacking if node.op in FLOAT_ONLY else "8 bits are too few for it")
    return _IN_INTEGERS if is_integer_kernel or picks_values(node) else LayerAccount(Device.CPU, "float32", lacking)
