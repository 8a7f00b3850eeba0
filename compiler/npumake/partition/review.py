"""Judges a split as an engineer would by eye: is the heavy part on the NPU, and is the rest harmless?"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from npumake.errors import listing
from npumake.graph.entry_points import Device, SegmentKind
from npumake.graph.mblt import LayerAccount, Mblt, ReasonKind
from npumake.graph.model import Graph, Node
from npumake.lowering.registry import is_layer, macs_of, moves_data
from npumake.partition.workload import Workload

SMALL_BODY = 0.8
_CONVOLUTION = re.compile(r"Conv(?![a-z])")


@dataclass(frozen=True)
class DetectorVerdict:
    """How much of a detector's network is on the NPU."""

    evidence: list[str]
    """Why the model is taken for a detector."""
    backbone_in_body: bool
    head_in_body: bool
    only_pre_and_postprocessing_outside: bool
    network_nodes_outside: list[str]


def warnings_for(mblt: Mblt, counted: Workload) -> list[str]:
    graph, total = mblt.graph, counted.macs(mblt.graph.nodes)
    macs = {node: counted.macs([node]) or 0 for node in graph.nodes}
    outside = mblt.cpu_nodes
    hand_written = {node for node in outside if macs_of(node) and not is_layer(node)}
    layers = [node for node in outside if macs[node] and node not in hand_written]

    def share(nodes: Iterable[Node]) -> str:
        count = sum(macs[node] for node in nodes)
        return f"{count / total:.1%} of the MACs" if total else f"{count:,} MACs"

    found = fall_warnings(mblt)
    if counted.unknown_reason:
        found.append(f"the NPU's share is unknown in the partition report: {counted.unknown_reason}")
    if sum(macs[node] for node in mblt.npu_nodes) < SMALL_BODY * (total or 0):
        found.append(f"the NPU body is small: it has only {share(mblt.npu_nodes)}")
    if before := [node for node in layers if mblt.segment_of(node).kind == SegmentKind.CPU_HEAD]:
        found.append(f"the NPU body starts late: {len(before)} layer(s) with {share(before)} run before it")
    if after := [node for node in layers if mblt.segment_of(node).kind == SegmentKind.CPU_TAIL]:
        found.append(f"the NPU body ends early: {len(after)} layer(s) with {share(after)} run after it")
    if between := [node for node in layers if mblt.segment_of(node).kind == SegmentKind.CPU_MIDDLE]:
        found.append(f"{len(between)} layer(s) with {share(between)} run on the CPU, between the NPU's segments")
    if convolutions := [n for n in outside if _CONVOLUTION.search(n.proto.op_type) and n not in hand_written]:
        found.append(f"{len(convolutions)} convolution(s) are outside the NPU body: {_names(convolutions)}")
    if attention := [node for node in outside if _is_attention(graph, node)]:
        found.append(f"attention is outside the NPU body: {_names(attention)}")
    return found


def fall_warnings(mblt: Mblt) -> list[str]:
    """Name the nodes that the vendor's compiler did not run on the NPU in integers, though we expected it to."""
    fallen: dict[LayerAccount, list[Node]] = defaultdict(list)
    for node in mblt.graph.nodes:
        if (account := mblt.accounts.get(node.name)) and account.fell:
            fallen[account].append(node)

    def whither(account: LayerAccount) -> str:
        return "the CPU" if account.device == Device.CPU and not mblt.target.is_this_machine else account.precision

    return [
        f"{len(nodes)} node(s) of the NPU body fell to {whither(account)} on {mblt.target.name}: {_names(nodes)}"
        + (f"\n  {account.why}" if account.why else "")
        for account, nodes in fallen.items()
    ]


def detector_verdict(mblt: Mblt) -> DetectorVerdict | None:
    """Judge how a detector is split. None for a model that shows no sign of being one."""
    graph, body = mblt.graph, set(mblt.npu_nodes)
    layers = [node for node in graph.nodes if is_layer(node)]
    feeding = graph.ancestors(parent for node in layers for parent in graph.parents(node))
    predictors = [node for node in layers if node not in feeding]
    signs = {
        "it ends in NMS": any(node.op == "NonMaxSuppression" for node in graph.nodes),
        "it decodes boxes": any(r.kind == ReasonKind.DECODING for p in mblt.placements.values() for r in p.reasons),
        "it has several convolutional heads": sum(node.op == "Conv" for node in predictors) > 1,
    }
    if not layers or not any(signs.values()):
        return None
    backbone = _shared_ancestors(graph, predictors).intersection(layers).difference(predictors)
    network = graph.ancestors(layers) & graph.descendants(layers)
    others = [node.name for node in graph.nodes if node in network and node not in body]
    evidence = [sign for sign, shown in signs.items() if shown]
    return DetectorVerdict(evidence, backbone <= body, set(layers) - backbone <= body, not others, others)


def _shared_ancestors(graph: Graph, ends: list[Node]) -> set[Node]:
    """What every one of `ends` depends on. Sets of ends are held as the bits of an integer."""
    reached = dict.fromkeys(graph.nodes, 0) | {node: 1 << index for index, node in enumerate(ends)}
    for node in reversed(graph.nodes):
        for child in graph.children(node):
            reached[node] |= reached[child]
    return {node for node, bits in reached.items() if bits == (1 << len(ends)) - 1}


def _is_attention(graph: Graph, node: Node) -> bool:
    if node.op == "Softmax":
        readers = graph.children(node)
        readers += [
            after for each in readers if moves_data(each) or each.op == "Where" for after in graph.children(each)
        ]
        return any(_multiplies_activations(reader) for reader in readers)
    return "Attention" in node.op or _multiplies_activations(node)


def _multiplies_activations(node: Node) -> bool:
    return node.op in ("MatMul", "Einsum") and len(node.operands) == 2


def _names(nodes: Iterable[Node]) -> str:
    return listing((f'"{node.name}"' for node in nodes), most=5)
