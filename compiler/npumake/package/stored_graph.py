"""An ONNX graph as a package holds it: serialized, with its large weights beside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import onnx
from onnx.external_data_helper import uses_external_data

from npumake.graph.model import Graph
from npumake.graph.storage import external_tensors
from npumake.numerics import Array
from npumake.package.container import Payload, array_at


@dataclass(frozen=True, eq=False)
class StoredGraph:
    model: bytes
    weights: Mapping[str, Array]

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(graph.proto.SerializeToString(), graph.weights)

    def graph(self) -> Graph:
        proto = onnx.ModelProto.FromString(self.model)
        held = [each for each in proto.graph.initializer if each.name in self.weights]
        if len(external_tensors(proto)) != sum(map(uses_external_data, held)):
            raise ValueError("a package may not refer to other files")
        return Graph(proto, self.weights)

    def write(self, payload: Payload) -> dict[str, Any]:
        weights = {name: payload.add(self.weights[name]) for name in sorted(self.weights)}
        return {"model": payload.add(self.model), "weights": weights}

    @classmethod
    def read(cls, entry: dict[str, Any], payload: memoryview) -> Self:
        weights = {name: array_at(payload, reference) for name, reference in entry["weights"].items()}
        return cls(array_at(payload, entry["model"]).tobytes(), weights)
