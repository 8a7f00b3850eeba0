"""A Darknet network as records: what each layer computes at inference, and from which others."""

from dataclasses import dataclass
from typing import NamedTuple

INPUT = "data"
"""Darknet names nothing. This name, and a convolution's, are the ones that OpenCV gives."""
ACTIVATIONS = ("linear", "leaky", "relu", "relu6", "logistic", "tanh", "elu", "swish", "mish")
LEAKY_SLOPE = 0.1
EPSILON = 1e-5
"""Added to the variance, as Darknet does when it trains."""

Pair = tuple[int, int]
"""Down, then across."""


class Size(NamedTuple):
    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return "×".join(map(str, self))


@dataclass(frozen=True)
class Convolution:
    filters: tuple[int, int, int, int]
    """Outputs, inputs of one group, height and width."""
    groups: int
    stride: Pair
    dilation: int
    padding: int
    """On each side."""
    normalized: bool


@dataclass(frozen=True)
class MaxPool:
    window: int
    stride: Pair
    padding: int
    """On both sides together. An odd pixel goes last."""


@dataclass(frozen=True)
class Route:
    """Joins one group of each input's channels. With one input and one group it changes nothing, as dropout does."""

    groups: int = 1
    group: int = 0


@dataclass(frozen=True)
class Shortcut:
    """Adds to the first input as many channels of each other as the two share."""


@dataclass(frozen=True)
class Product:
    """The elementwise product of two inputs, which broadcast."""


@dataclass(frozen=True)
class Upsample:
    stride: int
    scale: float


@dataclass(frozen=True)
class GlobalAverage:
    pass


@dataclass(frozen=True)
class Softmax:
    pass


@dataclass(frozen=True)
class Yolo:
    """Marks its input as a head: for each anchor, x, y, width, height, objectness, and a score for each class."""

    anchors: tuple[tuple[float, float], ...]
    """Width and height, in the input's pixels."""
    classes: int
    scale_x_y: float
    new_coords: bool
    """Scaled-YOLOv4's form: the head has been through the logistic function, and sizes are squares."""


Operation = Convolution | MaxPool | Route | Shortcut | Product | Upsample | GlobalAverage | Softmax | Yolo


@dataclass(frozen=True, eq=False)
class DarknetLayer:
    name: str
    line: int
    operation: Operation | None
    """None for the network's input."""
    inputs: tuple["DarknetLayer", ...]
    size: Size
    activation: str = "linear"


@dataclass(frozen=True)
class DarknetNetwork:
    batch: int
    input: DarknetLayer
    layers: tuple[DarknetLayer, ...]
    letterbox: bool
    """Whether it was trained on photos that were padded to fit, not stretched."""
    diou_exponent: float | None = None
    """For DIoU-NMS, the power of the distance between centres that it takes off the IoU. None for plain NMS."""

    @property
    def heads(self) -> list[tuple[DarknetLayer, Yolo]]:
        return [(each.inputs[0], each.operation) for each in self.layers if isinstance(each.operation, Yolo)]

    @property
    def outputs(self) -> list[DarknetLayer]:
        return [layer for layer, _ in self.heads] or [self.layers[-1]]
