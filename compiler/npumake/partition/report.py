"""The partition report: what `partition.json` holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from onnx import helper

from npumake.graph.custom import nested
from npumake.graph.entry_points import Device, SegmentKind
from npumake.graph.mblt import Mblt, Reason, ReasonKind, Segment
from npumake.graph.model import Node, subgraphs
from npumake.partition.blockers import Blockers
from npumake.partition.review import DetectorVerdict, detector_verdict, warnings_for
from npumake.partition.workload import workload

VERSION = 2


@dataclass(frozen=True)
class BlockingNode:
    """A node that the NPU cannot run, with the MACs that fixing it would bring onto the NPU."""

    name: str
    op: str
    macs_gained: int


@dataclass(frozen=True)
class BlockingOperator:
    """All the blocking nodes of one operator, with the MACs that fixing them all would bring onto the NPU."""

    op: str
    nodes: int
    macs_gained: int


@dataclass(frozen=True)
class SegmentReport:
    name: str
    kind: SegmentKind
    device: Device
    nodes: int
    macs: int | None
    inputs: list[str]
    outputs: list[str]
    shapes: dict[str, list[int | None] | None]


@dataclass(frozen=True)
class NodeReport:
    name: str
    op: str
    device: Device
    segment: str
    supported: bool
    macs: int | None
    reasons: list[Reason]
    precision: str | None = None
    """For a node of a real chip's body, once the vendor's compiler has had it: int8, int16, float16 or float32."""
    why_float: str | None = None


@dataclass(frozen=True)
class PartitionReport:
    """Where each node runs and why. MACs that cannot be counted are None, and `unknown_reason` then says why."""

    target: str
    cpu_offload: bool
    macs: int | None
    npu_mac_share: float | None
    unknown_reason: str | None
    weights: int
    npu_weight_share: float
    warnings: list[str]
    detector: DetectorVerdict | None
    blockers: list[BlockingNode]
    blocking_operators: list[BlockingOperator]
    segments: list[SegmentReport]
    nodes: list[NodeReport]
    placed_by: str = "npumake"
    """Or "vendor", once the body's nodes are where a vendor's compiler put them."""

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION} | asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "PartitionReport":
        nodes = (each | {"reasons": [*map(Reason.from_json, each["reasons"])]} for each in data["nodes"])
        records: dict[str, Any] = {
            "detector": data["detector"] and DetectorVerdict(**data["detector"]),
            "blockers": [BlockingNode(**each) for each in data["blockers"]],
            "blocking_operators": [BlockingOperator(**each) for each in data["blocking_operators"]],
            "segments": [SegmentReport(**each) for each in data["segments"]],
            "nodes": [NodeReport(**each) for each in nodes],
        }
        return cls(**{name: value for name, value in data.items() if name != "version"} | records)


def partition_report(mblt: Mblt) -> PartitionReport:
    graph, counted = mblt.graph, workload(mblt.graph)
    weights, on_npu = _weight_count(graph.nodes), _weight_count(mblt.npu_nodes)
    blockers = Blockers(mblt, {node: counted.macs([node]) or 0 for node in graph.nodes})
    return PartitionReport(
        target=mblt.target.name,
        cpu_offload=mblt.cpu_offload,
        macs=counted.macs(graph.nodes),
        npu_mac_share=counted.npu_mac_share(mblt),
        unknown_reason=counted.unknown_reason,
        weights=weights,
        npu_weight_share=on_npu / weights if weights else 1.0,
        warnings=warnings_for(mblt, counted),
        detector=detector_verdict(mblt),
        blockers=[BlockingNode(node.name, node.op, gain) for node, gain in blockers.by_node()],
        blocking_operators=[BlockingOperator(*each) for each in blockers.by_operator()],
        segments=[_segment(segment, counted.macs(segment.nodes)) for segment in mblt.segments],
        nodes=[_node(mblt, node, counted.macs([node])) for node in graph.nodes],
        placed_by="vendor" if mblt.accounts else "npumake",
    )


def commonest_reasons(report: PartitionReport) -> list[tuple[int, Reason, list[str]]]:
    """For each rule that keeps nodes on the CPU, the commonest first: their count, its commonest case, their operators.

    Stranded nodes are left out, since they only follow from others.
    """
    cases: dict[str, list[tuple[Reason, str]]] = defaultdict(list)
    for node in report.nodes:
        for reason in {each.rule: each for each in node.reasons if each.kind != ReasonKind.STRANDED}.values():
            cases[reason.rule].append((reason, node.op))
    found = [
        (len(each), Counter(reason for reason, _ in each).most_common(1)[0][0], [*dict.fromkeys(op for _, op in each)])
        for each in cases.values()
    ]
    return sorted(found, key=lambda each: -each[0])


def _weight_count(nodes: Sequence[Node]) -> int:
    """Floats and bytes are weights, in subgraphs too. Wider integers are shapes and indices."""
    constants = {t for node in nodes for t in node.inputs + node.captures if t.is_constant}
    arrays = [(tensor.array.dtype, tensor.size) for tensor in constants]
    for body in (body for node in nodes for inner in nested(node.proto) for body in subgraphs(inner)):
        arrays += [(helper.tensor_dtype_to_np_dtype(t.data_type), math.prod(t.dims)) for t in body.initializer]
    return sum(size for dtype, size in arrays if dtype.kind == "f" or dtype.name in ("int8", "uint8"))


def _segment(segment: Segment, macs: int | None) -> SegmentReport:
    inputs, outputs = ([tensor.name for tensor in side] for side in (segment.inputs, segment.outputs))
    shapes = {t.name: None if t.dims is None else list(t.dims) for t in segment.inputs + segment.outputs}
    return SegmentReport(segment.name, segment.kind, segment.device, len(segment.nodes), macs, inputs, outputs, shapes)


def _node(mblt: Mblt, node: Node, macs: int | None) -> NodeReport:
    segment, placed = mblt.segment_of(node), mblt.placements[node]
    report = NodeReport(node.name, node.op, segment.device, segment.name, placed.is_supported, macs, [*placed.reasons])
    if (account := mblt.accounts.get(node.name)) is None:
        return report
    if account.device == Device.NPU:
        return replace(report, precision=account.precision, why_float=account.why)
    remedy = "change the layer in the source model, or choose another chip"
    fall = Reason("the vendor's compiler", account.why or "it gave no reason", "what it puts on the NPU", remedy)
    return replace(report, device=Device.CPU, supported=False, reasons=[fall], precision=account.precision)
