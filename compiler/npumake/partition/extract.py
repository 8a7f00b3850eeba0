"""Cuts the NPU body out of an MBLT."""

import onnx

from npumake.graph import bundled_preprocessing
from npumake.graph.entry_points import MAIN, Device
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
    placements = dict.fromkeys(graph.nodes, Placement(0))
    settings = {**mblt.settings, "cpu_offload": False}
    return Mblt(graph, mblt.target, settings, {MAIN: [Device.NPU]}, placements, provenance=mblt.provenance)
