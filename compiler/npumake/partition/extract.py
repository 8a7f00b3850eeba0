"""Cuts the NPU body out of an MBLT."""

import onnx

from npumake.graph import bundled_preprocessing
from npumake.graph.mblt import Mblt, Placement
from npumake.graph.model import Graph


def body_alone(mblt: Mblt) -> Mblt:
    body = mblt.body
    part = mblt.graph.extract(body.nodes, body.inputs, body.outputs)
    has_head = not set(body.inputs) <= set(mblt.graph.inputs)
    notes = {
        key: text for key, text in mblt.graph.metadata.items() if not (has_head and key == bundled_preprocessing.KEY)
    }
    onnx.helper.set_metadata_props(part.proto, notes)
    graph = Graph(part.proto, part.weights)
    placements = dict.fromkeys(graph.nodes, Placement("npu_body"))
    return Mblt(graph, mblt.target, {**mblt.settings, "cpu_offload": False}, placements, mblt.provenance)
