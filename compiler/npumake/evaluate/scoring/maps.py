"""Reads an output that covers the model's input: a class for each pixel, or a picture."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from npumake.config.preprocessing import Size
from npumake.data.resampling import resized
from npumake.errors import NpumakeError
from npumake.evaluate.detection.decoder import image_size
from npumake.evaluate.detection.heads import Outputs
from npumake.graph.model import Graph, Node, Shape, Tensor
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.encodings import port_encoding
from npumake.lowering.registry import moves_data
from npumake.numerics import Array

_MOST_SKEW = 0.1
"""By which a map's aspect ratio may differ from the input's, since strides round its sides."""


def real_values(graph: Graph, output: Tensor, outputs: Outputs) -> Array:
    """An output's numbers, also where a quantized source gives them as integers. What is not finite becomes 0."""
    encoding = port_encoding(graph, output)
    return np.nan_to_num(encoding.real(outputs[output.name]) if encoding else outputs[output.name], posinf=0, neginf=0)


def last_computation(graph: Graph, tensor: Tensor) -> Node | None:
    """The node that computes a tensor's values, before any that only move, resize or convert them."""
    node = graph.producer.get(tensor)
    while node and len(node.operands) == 1 and (moves_data(node) or node.op in (*CONVERSIONS, "Cast", "Resize")):
        node = graph.producer.get(node.operands[0])
    return node


@dataclass(frozen=True)
class OutputMap:
    """A model's first output, as pixels with channels."""

    graph: Graph
    size: Size
    channels: int
    channels_last: bool
    input_size: Size

    @classmethod
    def of(cls, graph: Graph) -> Self | None:
        """None unless the model takes an image, and its first output has that image's proportions."""
        output, whole = graph.outputs[0], image_size(graph)
        if not (whole and output.is_static and len(output.shape) in (3, 4)):
            return None
        shape: Shape = output.shape[1:] if len(output.shape) == 4 else (1, *output.shape[1:])
        layouts = (
            cls(graph, (shape[1], shape[2]), shape[0], False, whole),
            cls(graph, (shape[0], shape[1]), shape[2], True, whole),
        )
        best = min(layouts, key=lambda each: (each._skew, -each.scale))
        return best if best._skew < _MOST_SKEW and min(best.size) > 1 else None

    @property
    def _skew(self) -> float:
        return round(abs(self.size[0] * self.input_size[1] / (self.size[1] * self.input_size[0]) - 1), 6)

    @property
    def scale(self) -> float:
        return self.size[0] / self.input_size[0]

    @property
    def tensor(self) -> Tensor:
        return self.graph.outputs[0]

    @property
    def last_op(self) -> str | None:
        node = last_computation(self.graph, self.tensor)
        return node.op if node else None

    @property
    def holds_classes(self) -> bool:
        """Whether the model has chosen each pixel's class itself."""
        return (
            self.channels == 1 and not (self.tensor.is_float or port_encoding(self.graph, self.tensor))
        ) or self.last_op == "ArgMax"

    def pixels(self, outputs: Outputs) -> Array:
        """The output as [height, width, channel]."""
        values: Array = real_values(self.graph, self.tensor, outputs)[0]
        values = values if values.ndim == 3 else values[None]
        return values if self.channels_last else np.moveaxis(values, 0, -1)

    def classes(self, outputs: Outputs) -> Array:
        """Each pixel's class. Scores are first enlarged to the input's size, and a lone channel is the foreground's."""
        pixels = self.pixels(outputs)
        if self.holds_classes:
            return pixels[..., 0].astype(np.int64)
        pixels = resized(pixels.astype(np.float32), self.input_size, "opencv") if self.scale < 1 else pixels
        if self.channels > 1:
            return np.asarray(pixels.argmax(-1))
        return (pixels[..., 0] > (0.5 if self.last_op in ("Sigmoid", "HardSigmoid", "Clip", "Softmax") else 0)).astype(
            np.int64
        )


def output_map(graph: Graph, metric: str) -> OutputMap:
    if (found := OutputMap.of(graph)) is None:
        output = graph.outputs[0]
        raise NpumakeError(
            f"metric {metric} needs an image as the input, and a first output of its proportions, but "
            f'"{output.name}" is {list(output.shape)}\n  choose another metric'
        )
    return found
