"""A part of the float model, as a package holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx.external_data_helper import uses_external_data

from npumake.graph.custom import providers
from npumake.graph.mblt import Kind, Mblt
from npumake.graph.model import Graph
from npumake.graph.session import require_known_operators
from npumake.graph.storage import external_tensors
from npumake.numerics import Array
from npumake.package.container import Payload, array_at


@dataclass(frozen=True)
class Segment:
    model: bytes
    """ONNX, without its large weights."""
    weights: Mapping[str, Array]
    plugins: Mapping[str, str] = field(default_factory=dict)
    """By custom operator, the name of the plugin that ran it in the build. It is only ever shown, never loaded."""

    @classmethod
    def of(cls, graph: Graph) -> "Segment":
        return cls(graph.proto.SerializeToString(), graph.weights)

    def graph(self) -> Graph:
        proto = onnx.ModelProto.FromString(self.model)
        held = [each for each in proto.graph.initializer if each.name in self.weights]
        if len(external_tensors(proto)) != sum(map(uses_external_data, held)):
            raise ValueError("a package may not refer to other files")
        return Graph(proto, self.weights)

    def write(self, payload: Payload) -> dict[str, Any]:
        weights = {name: payload.add(self.weights[name]) for name in sorted(self.weights)}
        return {"model": payload.add(self.model), "weights": weights, "plugins": self.plugins}

    @classmethod
    def read(cls, entry: dict[str, Any], payload: memoryview) -> "Segment":
        weights = {name: array_at(payload, reference) for name, reference in entry["weights"].items()}
        return cls(array_at(payload, entry["model"]).tobytes(), weights, entry.get("plugins", {}))


def cpu_segment(mblt: Mblt, kind: Kind) -> Segment | None:
    for segment in mblt.segments:
        if segment.kind == kind:
            graph = mblt.graph.extract(segment.nodes, segment.inputs, segment.outputs)
            require_known_operators(graph)
            return replace(Segment.of(graph), plugins={name: each.plugin for name, each in providers(graph).items()})
    return None
