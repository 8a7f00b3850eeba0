"""The partition report: what `partition.json` holds."""

from dataclasses import asdict
from typing import Any

from npumake.graph.mblt import Mblt, Segment
from npumake.ops.registry import mac_share, macs_of
from npumake.partition.blockers import Blockers
from npumake.partition.review import detector_verdict, warnings_for

VERSION = 1


def partition_report(mblt: Mblt) -> dict[str, Any]:
    graph = mblt.graph
    macs = {node: macs_of(node) for node in graph.nodes}
    weights, on_npu = (
        sum(t.size for t in {t for node in nodes for t in node.inputs + node.captures if t.is_constant and t.is_float})
        for nodes in (graph.nodes, mblt.body.nodes)
    )
    blockers = Blockers(mblt, macs)
    return {
        "version": VERSION,
        "target": mblt.target.name,
        "cpu_offload": mblt.cpu_offload,
        "macs": sum(macs.values()),
        "npu_mac_share": mac_share(mblt),
        "weights": weights,
        "npu_weight_share": on_npu / weights if weights else 1.0,
        "warnings": warnings_for(mblt),
        "detector": detector_verdict(mblt),
        "blockers": [{"name": node.name, "op": node.op, "macs_gained": gain} for node, gain in blockers.by_node()],
        "blocking_operators": [{"op": op, "nodes": n, "macs_gained": gain} for op, n, gain in blockers.by_operator()],
        "segments": [_segment(segment, sum(macs[node] for node in segment.nodes)) for segment in mblt.segments],
        "nodes": [
            {
                "name": node.name,
                "op": node.op,
                "device": "npu" if placement.segment == "npu_body" else "cpu",
                "segment": placement.segment,
                "supported": placement.is_supported,
                "macs": macs[node],
                "reasons": [asdict(reason) for reason in placement.reasons],
            }
            for node, placement in mblt.placements.items()
        ],
    }


def _segment(segment: Segment, macs: int) -> dict[str, Any]:
    return {
        "kind": segment.kind,
        "nodes": len(segment.nodes),
        "macs": macs,
        "inputs": [tensor.name for tensor in segment.inputs],
        "outputs": [tensor.name for tensor in segment.outputs],
        "shapes": {t.name: None if t.dims is None else list(t.dims) for t in segment.inputs + segment.outputs},
    }
