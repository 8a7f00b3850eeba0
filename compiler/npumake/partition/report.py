"""The partition report: what `partition.json` holds."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from onnx import helper

from npumake.graph.custom import nested
from npumake.graph.mblt import Mblt, Segment
from npumake.graph.model import Node, subgraphs
from npumake.partition.blockers import Blockers
from npumake.partition.review import detector_verdict, warnings_for
from npumake.partition.work import workload

VERSION = 2


def partition_report(mblt: Mblt) -> dict[str, Any]:
    graph, counted = mblt.graph, workload(mblt.graph)
    weights, on_npu = _weight_count(graph.nodes), _weight_count(mblt.body.nodes)
    blockers = Blockers(mblt, {node: counted.macs([node]) or 0 for node in graph.nodes})
    return {
        "version": VERSION,
        "target": mblt.target.name,
        "cpu_offload": mblt.cpu_offload,
        "macs": counted.macs(graph.nodes),
        "npu_mac_share": counted.npu_mac_share(mblt),
        "unknown_reason": counted.unknown_reason,
        "weights": weights,
        "npu_weight_share": on_npu / weights if weights else 1.0,
        "warnings": warnings_for(mblt, counted),
        "detector": detector_verdict(mblt),
        "blockers": [{"name": node.name, "op": node.op, "macs_gained": gain} for node, gain in blockers.by_node()],
        "blocking_operators": [{"op": op, "nodes": n, "macs_gained": gain} for op, n, gain in blockers.by_operator()],
        "segments": [_segment(segment, counted.macs(segment.nodes)) for segment in mblt.segments],
        "nodes": [
            {
                "name": node.name,
                "op": node.op,
                "device": "npu" if placement.segment == "npu_body" else "cpu",
                "segment": placement.segment,
                "supported": placement.is_supported,
                "macs": counted.macs([node]),
                "reasons": [asdict(reason) for reason in placement.reasons],
            }
            for node, placement in mblt.placements.items()
        ],
    }


def _weight_count(nodes: Sequence[Node]) -> int:
    """Floats and bytes are weights, in subgraphs too. Wider integers are shapes and indices."""
    constants = {t for node in nodes for t in node.inputs + node.captures if t.is_constant}
    arrays = [(tensor.array.dtype, tensor.size) for tensor in constants]
    for body in (body for node in nodes for inner in nested(node.proto) for body in subgraphs(inner)):
        arrays += [(helper.tensor_dtype_to_np_dtype(t.data_type), math.prod(t.dims)) for t in body.initializer]
    return sum(size for dtype, size in arrays if dtype.kind == "f" or dtype.name in ("int8", "uint8"))


def _segment(segment: Segment, macs: int | None) -> dict[str, Any]:
    return {
        "kind": segment.kind,
        "nodes": len(segment.nodes),
        "macs": macs,
        "inputs": [tensor.name for tensor in segment.inputs],
        "outputs": [tensor.name for tensor in segment.outputs],
        "shapes": {t.name: None if t.dims is None else list(t.dims) for t in segment.inputs + segment.outputs},
    }
