"""The body as a graph, with how it was quantized. The machine needs none of it; the export does."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from npumake.isa.table import Region
from npumake.numerics import Array
from npumake.package.container import Payload, array_at
from npumake.package.segment import Segment


@dataclass(frozen=True)
class Affine:
    """How a tensor is stored: with one scale and zero point, or with one for each position along `axis`."""

    bits: int
    shape: list[int]
    axis: int
    scale: Array
    zero_point: Array


@dataclass(frozen=True)
class Block:
    """Some of a node's weights, which are not repeated here: they are among the body's constants."""

    region: Region
    bits: int
    depthwise: bool
    outputs: list[int]
    """Start, stop and step."""
    taps: list[list[int]] | None
    """Its rows and columns, if it has only some."""


@dataclass(frozen=True)
class Weights:
    input: int
    """Which of the node's inputs they are."""
    shape: list[int]
    """[output, height, width, input of its group]."""
    blocks: list[Block]
    source: Affine
    """The other input. Its scales are folded into the integers."""
    scale: Array
    """By output channel: the real value of one step of the accumulator."""
    drift: Array
    """By output channel: what the bias takes away."""


@dataclass(frozen=True)
class Annotation:
    graph: Segment
    """Each node's learnt weights are a further input of this graph, so that it does not hold them."""
    tensors: Mapping[str, Affine]
    weights: Mapping[str, Weights]
    """By the node's output."""
    only_8_bits: bool
    """Whether wider tensors are to be left in float."""

    def write(self, payload: Payload) -> dict[str, Any]:
        def plain(record: Any) -> Any:
            if isinstance(record, Affine | Block | Weights):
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

        def weights(each: dict[str, Any]) -> Weights:
            blocks = [Block(**block | {"region": Region.of_fields(*block["region"])}) for block in each["blocks"]]
            arrays = (array_at(payload, each[key]) for key in ("scale", "drift"))
            return Weights(each["input"], each["shape"], blocks, affine(each["source"]), *arrays)

        return cls(
            Segment.read(entry["graph"], payload),
            {name: affine(each) for name, each in entry["tensors"].items()},
            {name: weights(each) for name, each in entry["weights"].items()},
            entry["only_8_bits"],
        )
