"""The body as primitives with real weights and no scales yet.

Every stored number refers to a *slot*: a place for one scale and zero point. Slots travel with the data through
reshapes, shuffles and concatenations, so the quantizer sees exactly which weights each channel meets.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from npumake.lowering.network.encoding import Encoding
from npumake.lowering.network.view import Index, Shape, View
from npumake.numerics import Array, Window

Function = Callable[[Array], Array]


class Kind(StrEnum):
    """What a primitive accumulates. Its operands are [batch, height, width, channel]."""

    CONV = "CONV"
    CONV4 = "CONV4"
    """What CONV becomes once its weights are packed, two to a byte."""
    CONV4G = "CONV4G"
    """The same, where groups of them have multipliers."""
    DEPTHWISE = "DEPTHWISE"
    MATMUL = "MATMUL"
    MAXPOOL = "MAXPOOL"
    MEANPOOL = "MEANPOOL"
    SUMPOOL = "SUMPOOL"
    RESCALE = "RESCALE"
    MULTIPLY = "MULTIPLY"
    MAXIMUM = "MAXIMUM"
    MINIMUM = "MINIMUM"
    SOFTMAX = "SOFTMAX"
    LAYERNORM = "LAYERNORM"
    RMSNORM = "RMSNORM"
    COPY = "COPY"


ROW_KINDS = (Kind.SOFTMAX, Kind.LAYERNORM, Kind.RMSNORM)
"""These need all of a pixel's channels at once."""


@dataclass(frozen=True)
class Origin:
    """A run of slots, one for each channel of a tensor."""

    slots: range
    tensor: str | None
    """Whose statistics give the ranges. None for constants."""
    axis: int = 0
    function: Function | None = None
    """For a tensor that the graph does not have: how it follows from `tensor`."""
    wide: bool = False
    """Whether it must have 16 bits."""
    encoding: Encoding | None = None
    """How the source stores it, if that was quantized already."""
    overshoot: float = 0.0
    """How far it may pass the range of `tensor` on each side, as a share of that range."""


def grids_of(origins: Sequence[Origin]) -> Array:
    """For each slot a column: the source's scale, zero point and bits, or else zeros."""
    grids = np.zeros((3, origins[-1].slots.stop))
    for origin in origins:
        if origin.encoding:
            grids[:, origin.slots.start : origin.slots.stop] = origin.encoding.spread(origin.axis + 1).reshape(3, -1)
    return grids


@dataclass(frozen=True, eq=False)
class Value:
    """A stored tensor, in the graph's own order of axes. `slots` has its rank, and broadcasts to its shape."""

    view: View
    slots: Array

    @property
    def shape(self) -> Shape:
        return self.view.shape

    def transpose(self, order: Sequence[int]) -> "Value":
        return Value(self.view.transpose(order), self.slots.transpose(order))

    def __getitem__(self, index: Index) -> "Value":
        varied = tuple(part if size > 1 else slice(None) for part, size in zip(index, self.slots.shape, strict=True))
        return Value(self.view[index], self.slots[varied])

    def broadcast_to(self, shape: Shape) -> "Value":
        padded = (1,) * (len(shape) - self.slots.ndim) + self.slots.shape
        return Value(self.view.broadcast_to(shape), self.slots.reshape(padded))


@dataclass(frozen=True, eq=False)
class Operand:
    """A view that a layer reads or writes. `slots` is [alternative, channel], and each column shares one scale."""

    view: View
    slots: Array
    axis: int = 3
    """Which axis of the view is the channel."""

    def spread(self, by_slot: Array) -> Array:
        """Picks this operand's channels from an array by slot, in a shape that broadcasts to the view's."""
        return np.asarray(by_slot[self.slots[0]]).reshape(-1, *[1] * (3 - self.axis))

    @classmethod
    def of(cls, value: Value) -> "Operand":
        rows = np.broadcast_to(value.slots, (*value.slots.shape[:-1], value.shape[-1])).reshape(-1, value.shape[-1])
        return cls(value.view, rows[distinct(rows, 0)[0]])


@dataclass(frozen=True, eq=False)
class Filters:
    """A kernel's share of a node's learnt weights."""

    whole: Array
    """[output, height, width, input of its group]."""
    outputs: slice = field(default_factory=lambda: slice(None))
    taps: tuple[list[int], list[int]] | None = None
    """Its rows and columns, if it has only some. With none at all, it has one tap of zeros."""
    steps: Array | None = None
    """By output of `whole`: the scales at which the source held them as integers, of `bits` bits."""
    bits: int = 0

    @property
    def picked(self) -> Array:
        weights = self.whole[self.outputs]
        if self.taps is None:
            return weights
        return weights[:, self.taps[0]][:, :, self.taps[1]] if all(self.taps) else np.zeros_like(weights[:, :1, :1])

    @cached_property
    def furthest(self) -> Array:
        """[output, input]: the largest magnitude among all the node's taps, or a single tap's signed weights."""
        weights = self.whole[self.outputs]
        return over_taps(weights) if weights[0, :, :, 0].size > 1 else weights[:, 0, 0]


def over_taps(weights: Array) -> Array:
    """The largest magnitude in each window. Tap by tap is several times quicker than NumPy's own reduction."""
    first, *others = np.ndindex(weights.shape[1:3])
    largest: Array = np.abs(weights[:, *first])
    for tap in others:
        np.maximum(largest, np.abs(weights[:, *tap]), out=largest)
    return largest


@dataclass(frozen=True, eq=False)
class Kernel:
    kind: Kind
    x: Operand
    other: Operand | None = None
    """The second activation. For MATMUL it is [batch, height, output channel, depth]; for SOFTMAX, the mask."""
    weights: Array | None = None
    """CONV: [output, height, width, input]. DEPTHWISE: [channel, height, width, 1]."""
    window: Window = field(default_factory=Window)
    filters: Filters | None = None
    """Where `weights` come from. None for coefficients that belong to an operator's definition, which get 16 bits."""
    epsilon: float = 0.0


@dataclass(frozen=True, eq=False)
class Activation:
    """Negative values are multiplied by `slope`, then all are clamped. Or else `function` is read from a table."""

    slope: Array | None = None
    low: float = -np.inf
    high: float = np.inf
    function: Function | None = None
    argument: str | None = None
    """The tensor that `function` is applied to, whose statistics bound the table."""

    @property
    def is_identity(self) -> bool:
        return self.slope is None and self.function is None and (self.low, self.high) == (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Layer:
    """y = activation(gain * kernel + bias + addend_gain * addend), with coefficients per channel."""

    node: str
    kernel: Kernel
    y: Operand
    gain: Array
    bias: Array
    addend: Operand | None = None
    addend_gain: Array | None = None
    activation: Activation = field(default_factory=Activation)

    @property
    def macs(self) -> int:
        kernel = self.kernel
        if kernel.kind not in (Kind.CONV, Kind.DEPTHWISE, Kind.MATMUL):
            return 0
        depth = 1 if kernel.kind == Kind.DEPTHWISE else kernel.x.view.shape[3]
        return self.y.view.size * math.prod(kernel.window.kernel) * depth

    def operands(self) -> Iterator[Operand]:
        yield from filter(None, (self.kernel.x, self.kernel.other, self.addend, self.y))


@dataclass(frozen=True, eq=False)
class Constant:
    """Real numbers that are stored like an activation."""

    value: Value
    data: Array


@dataclass(frozen=True)
class Network:
    layers: tuple[Layer, ...]
    origins: tuple[Origin, ...]
    constants: tuple[Constant, ...]
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    tensors: Mapping[str, Value]
    """Every tensor of the graph that is held in memory."""
    unstored: frozenset[str]
    """The body's other tensors, which live only inside a layer."""

    @property
    def slot_count(self) -> int:
        return self.origins[-1].slots.stop


def distinct(array: Array, axis: int) -> tuple[list[int], list[int]]:
    """The first position of each different slice along `axis`, and which of those each slice equals."""
    numbers: dict[bytes, int] = {}
    which = [numbers.setdefault(part.tobytes(), len(numbers)) for part in np.moveaxis(array, axis, 0)]
    return np.unique(which, return_index=True)[1].tolist(), which
