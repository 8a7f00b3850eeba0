"""An NPU segment's quantized graph, as a package holds it. Running needs none of it; `export` and `inspect` do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from npumake.numerics import Array
from npumake.package.container import Payload, array_at
from npumake.package.stored_graph import StoredGraph
from npumake.quantize.quantized_graph import Affine, IntegerWeights, QuantizedSegment, input_offsets
from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.table import Region
from npumake.toolchains.native.stored_weights import Block, read_weights


@dataclass(frozen=True)
class StoredWeights:
    """A node's `IntegerWeights`, whose integers are not repeated: `blocks` say where the binary has them."""

    input: int
    shape: list[int]
    blocks: list[Block]
    source: Affine
    scale: Array
    drift: Array


@dataclass(frozen=True)
class Annotation:
    """A `QuantizedSegment`, less what the segment's binary holds."""

    graph: StoredGraph
    tensors: Mapping[str, Affine]
    weights: Mapping[str, StoredWeights]
    only_8_bits: bool

    @classmethod
    def of(cls, segment: QuantizedSegment, blocks: Mapping[str, list[Block]]) -> "Annotation":
        """Annotate a segment. `blocks` say where its binary holds each node's weights, by node name."""
        nodes = {node.output.name: node.name for node in segment.graph.nodes}
        weights = {
            output: StoredWeights(each.input, each.shape, blocks[nodes[output]], each.source, each.scale, each.drift)
            for output, each in segment.weights.items()
        }
        return cls(StoredGraph.of(segment.graph), segment.tensors, weights, segment.only_8_bits)

    def quantized_segment(self, binary: Binary) -> QuantizedSegment:
        weights = {}
        for output, each in self.weights.items():
            integers = partial(read_weights, each.blocks, each.shape, binary.constants)
            weights[output] = IntegerWeights(
                each.input, each.shape, each.blocks[0].bits, integers, each.source, each.scale, each.drift
            )
        offsets = input_offsets({port.name: (port.scale, port.zero_point) for port in binary.inputs})
        return QuantizedSegment(self.graph.graph(), self.tensors, weights, self.only_8_bits, offsets)

    def write(self, payload: Payload) -> dict[str, Any]:
        def plain(record: Any) -> Any:
            if isinstance(record, Affine | Block | StoredWeights):
                return {name: plain(value) for name, value in vars(record).items()}
            if isinstance(record, list):
                return [plain(each) for each in record]
            return payload.add(record) if hasattr(record, "dtype") else record

        return {
            "graph": self.graph.write(payload),
            "tensors": {name: plain(self.tensors[name]) for name in sorted(self.tensors)},
            "weights": {name: plain(self.weights[name]) for name in sorted(self.weights)},
            "only_8_bits": self.only_8_bits,
        }

    @classmethod
    def read(cls, entry: dict[str, Any], payload: memoryview) -> "Annotation":
        def affine(each: dict[str, Any]) -> Affine:
            return Affine(
                each["bits"],
                each["shape"],
                each["axis"],
                *(array_at(payload, each[key]) for key in ("scale", "zero_point")),
            )

        def weights(each: dict[str, Any]) -> StoredWeights:
            blocks = [Block(**block | {"region": Region.of_fields(*block["region"])}) for block in each["blocks"]]
            arrays = (array_at(payload, each[key]) for key in ("scale", "drift"))
            return StoredWeights(each["input"], each["shape"], blocks, affine(each["source"]), *arrays)

        return cls(
            StoredGraph.read(entry["graph"], payload),
            {name: affine(each) for name, each in entry["tensors"].items()},
            {name: weights(each) for name, each in entry["weights"].items()},
            entry["only_8_bits"],
        )
