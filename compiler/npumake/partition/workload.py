"""The work of every node in one run of a model: its multiply-accumulates, and the bytes that it reads and writes.

Static shapes give it at once. Other nodes are counted from a traced run: on the calibration samples where there are
any, and otherwise on a made-up input, which counts MACs only where the data cannot change them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import onnx

from npumake import plugins
from npumake.errors import NpumakeError, listing
from npumake.graph.custom import definitions, nested, plain_attributes
from npumake.graph.data_dependence import data_dependent_nodes
from npumake.graph.mac_free import MAC_FREE
from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node, operator_name, subgraphs
from npumake.graph.session import made_up_input
from npumake.graph.tracing import trace
from npumake.lowering.cpu_macs import CPU_MACS
from npumake.lowering.registry import operators
from npumake.numerics import Array
from npumake.plugins.loading import Definition

_VIEWS = ("Constant", "Flatten", "Identity", "If", "Loop", "Reshape", "Scan", "Shape", "Size", "Squeeze", "Unsqueeze")
"""These move no data themselves."""
_PICKS = ("Gather", "Slice")
"""Operators whose names start so read only what they write."""
_DEPENDS_ON_DATA = "depend on the data, so only a run on calibration samples can count them"
_NO_FORMULA = "are not known, unless a plugin gives them with @macs"


class NodeWork(NamedTuple):
    """What one node does for one sample."""

    macs: int
    bytes: int
    """Those that it reads and writes."""


@dataclass(frozen=True)
class Workload:
    work: Mapping[Node, NodeWork]
    """Of the nodes that could be counted."""
    uncounted: Mapping[Node, str]
    """The others, each with the end of a sentence that starts "its MACs"."""

    def macs(self, nodes: Iterable[Node]) -> int | None:
        """The sum over `nodes`, or None if one of them could not be counted."""
        every = list(nodes)
        return None if self.uncounted.keys() & every else sum(self.work[node].macs for node in every)

    def npu_mac_share(self, mblt: Mblt) -> float | None:
        """The NPU's share of the MACs or, in a model without any, of the nodes."""
        total, on_npu = self.macs(mblt.graph.nodes), self.macs(mblt.npu_nodes)
        if total is None or on_npu is None:
            return None
        return on_npu / total if total else len(mblt.npu_nodes) / len(mblt.graph.nodes)

    @property
    def unknown_reason(self) -> str | None:
        """Why the totals are unknown, if they are."""
        names: dict[str, list[str]] = defaultdict(list)
        for node, reason in self.uncounted.items():
            names[reason].append(f'"{node.name}" ({node.op})')
        return "; ".join(f"the MACs of {listing(each, most=3)} {reason}" for reason, each in names.items()) or None


def workload(graph: Graph, measured: Mapping[str, NodeWork] | None = None) -> Workload:
    """Count every node. `measured` is what `measure_work` gave for the calibration samples.

    Without it only the MACs are wanted, so a node that has none and whose shapes are open is given no bytes.
    """
    work, uncounted, open_nodes = dict[Node, NodeWork](), dict[Node, str](), list[Node]()
    for node in graph.nodes:
        if not _has_formula(node):
            uncounted[node] = _NO_FORMULA
        elif _is_static(node):
            work[node] = _work_of([node])
        elif measured and node.name in measured:
            work[node] = measured[node.name]
        else:
            open_nodes.append(node)
    multiplying = set(filter(_may_multiply, open_nodes))
    varying, probed, failure = multiplying & data_dependent_nodes(graph) if multiplying else set(), {}, ""
    if multiplying - varying or (open_nodes and measured is not None):
        try:
            probed = measure_work(graph, [made_up_input(graph)])
        except NpumakeError as error:
            failure = f": {str(error).splitlines()[0]}"
    for node in open_nodes:
        if node in varying:
            uncounted[node] = _DEPENDS_ON_DATA
        elif node in multiplying and node.name not in probed:
            uncounted[node] = f"could not be counted in a run on a made-up input{failure}"
        else:
            work[node] = probed.get(node.name, NodeWork(0, 0))
    return Workload(work, uncounted)


def needs_a_run(graph: Graph) -> bool:
    """Whether static shapes leave the work of some node open."""
    return not all(map(_is_static, graph.nodes))


def measure_work(graph: Graph, samples: Sequence[Mapping[str, Array]]) -> dict[str, NodeWork]:
    """The mean work over the samples, by name, of the nodes whose static shapes do not give it."""
    found = {}
    for node, runs in trace(graph, samples).items():
        if _is_static(node) or not _has_formula(node):
            continue
        if runs:
            total = _work_of(runs)
            found[node.name] = NodeWork(round(total.macs / len(samples)), round(total.bytes / len(samples)))
        elif _declared(node.proto, node.opset):  # A NumPy kernel runs outside onnxruntime.
            found[node.name] = _work_of([node])
    return found


def _is_static(node: Node) -> bool:
    return all(tensor.is_static for tensor in node.inputs + node.outputs) and not any(subgraphs(node.proto))


def _has_formula(node: Node) -> bool:
    """Whether the MACs of the node, and of all in its subgraphs, follow from their shapes."""
    return all(
        (op := operator_name(each)) in MAC_FREE or op in CPU_MACS or op in operators() or _declared(each, node.opset)
        for each in nested(node.proto)
    )


def _may_multiply(node: Node) -> bool:
    return not MAC_FREE.issuperset(map(operator_name, nested(node.proto)))


def _declared(node: onnx.NodeProto, opset: int) -> Definition | None:
    return definitions(node, opset).get("macs")


def static_work(node: Node) -> NodeWork:
    """The work of a node that the NPU could run."""
    return _work_of([node])


def _work_of(nodes: Sequence[Node]) -> NodeWork:
    return NodeWork(sum(map(_macs, nodes)), sum(map(_bytes, nodes)))


def _macs(node: Node) -> int:
    if node.op in MAC_FREE:
        return 0
    if operator := operators().get(node.op):
        return operator.macs(node)
    if node.op in CPU_MACS:
        return CPU_MACS[node.op](node)
    declared = _declared(node.proto, node.opset)
    assert declared, "a node without a formula is not counted"
    known = {tensor.name: plugins.Tensor(tensor.dtype, tensor.dims, tensor.value) for tensor in node.inputs}
    (count,) = declared.results(node.name, [*map(known.get, node.proto.input)], plain_attributes(node.proto), 1)
    if not isinstance(count, Integral) or int(count) < 0:
        raise declared.fault(node.name, f"gave {count!r:.80}", "return a whole number from 0")
    return int(count)


def _bytes(node: Node) -> int:
    if node.op in _VIEWS:
        return 0
    moved = node.outputs * 2 if node.proto.op_type.startswith(_PICKS) else node.inputs + node.outputs
    return sum(tensor.size * tensor.dtype.itemsize for tensor in moved if tensor.dtype is not None)
