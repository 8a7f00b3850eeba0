"""How an instruction's operands and the scratch memory are handed to the compiled loops."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from npumake.numerics import RESCALE, TABLE_POINTS, Array

LANES = 16
PRODUCT, MATMUL, DEPTHWISE, MAXPOOL, SUMPOOL, MEANPOOL, RESCALING, MULTIPLY, MAXIMUM, MINIMUM = range(10)
SOFTMAX, LAYERNORM, RMSNORM, UNPACKING, COPYING = range(10, 15)

TILE_ROWS = 6
PANEL_COLUMNS = 64
PANEL_TERMS = 256
"""A product of 16 bits and 8 is at most 2**22 in size, so this many add up exactly in 32 bits."""
MOST_PIXELS = 240 - 1
"""In a block. With the baseline's row they make whole tiles."""
FIELDS = len(RESCALE.descr)
STAGES = 3
NARROWING_FIELDS = 8
BATCH = 32
"""How many pixels the output stage takes through one short loop after another, so that the CPU can overlap them."""
CLAIMED, DONE, FAILED, PROGRESS_LENGTH = range(4)
"""What a team shares: the counts of the calls that are begun and finished, and whether one has failed."""


class PackedOperand(NamedTuple):
    """An operand as the compiled loops take it. Strides are in bytes, and an absent one has the address 0."""

    address: int = 0
    item: int = 1
    height: int = 0
    width: int = 0
    depth: int = 0
    per_image: int = 0
    per_row: int = 0
    per_column: int = 0
    step: int = 0

    @classmethod
    def of(cls, array: Array) -> "PackedOperand":
        step = array.strides[3] if array.shape[3] > 1 else array.itemsize
        return cls._make((array.ctypes.data, array.itemsize, *array.shape[1:], *array.strides[:3], step))


class Operands(NamedTuple):
    x: PackedOperand
    x_zero: PackedOperand
    y: PackedOperand
    rescale: PackedOperand
    w: PackedOperand = PackedOperand()
    w_zero: PackedOperand = PackedOperand()
    addend: PackedOperand = PackedOperand()
    table: PackedOperand = PackedOperand()
    align: PackedOperand = PackedOperand()
    mask: PackedOperand = PackedOperand()
    epsilon: PackedOperand = PackedOperand()


class Geometry(NamedTuple):
    rows: int
    columns: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    left: int


class ThreadShare(NamedTuple):
    """The pixels and channels of y that one call computes, `block` pixels at a time."""

    first_pixel: int
    end_pixel: int
    first_channel: int
    end_channel: int
    block: int = 0


class Room(NamedTuple):
    """One thread's scratch. Every array is flat."""

    sums: Array
    """[1 + pixel, channel]: accumulators. Row 0 is the baseline, which is taken from each of the others."""
    patches: Array
    """[1 + pixel, term]: what lies under each pixel's window. Row 0 has the zero points alone.

    A depthwise convolution keeps its weights here.
    """
    records: Array
    """[16 channels, stage, field, lane]: the output stage's records."""
    zeros: Array
    """x's zero points, then w's."""
    places: Array
    """[pixel, axis]: the image, row and column of each pixel in the block."""
    panel: Array
    """[pair of terms, column, 2]: weights as the multiplier reads them."""
    square: Array
    points: Array
    """Each of the table's points in a low half, and the next one in the high half."""
    narrowing: Array
    """[16 channels, stage, field, lane]: each record's shift and limits, as 32-bit lanes apply them."""
    results: Array
    """[3, pixel, lane]: a batch in the output stage, how far it lies past the table's end, and its table points."""
    addresses: Array
    """[2, pixel]: where a batch lies in y, and in the addend."""


class RoomSizes(NamedTuple):
    """The lengths of a room's sums and patches, and the most channels that it serves."""

    sums: int = 0
    patches: int = 0
    channels: int = 0

    def joined(self, *others: "RoomSizes") -> "RoomSizes":
        """The sizes of a room that serves all these."""
        return RoomSizes(*map(max, zip(self, *others, strict=True)))


_KINDS = (np.int64, np.int16, np.int64, np.int32, np.int64, np.int16, np.int16, np.int32, np.int32, np.int32, np.int64)
_CACHE_LINE = 64


def room_for(needed: RoomSizes) -> Room:
    padded = needed.channels + LANES
    sizes: tuple[int, ...] = (needed.sums, needed.patches, padded * STAGES * FIELDS, 2 * padded, 3 * MOST_PIXELS)
    sizes += (PANEL_TERMS * PANEL_COLUMNS, 2 * LANES * LANES, TABLE_POINTS)
    sizes += (padded * STAGES * NARROWING_FIELDS, 3 * BATCH * LANES, 2 * BATCH)
    return Room(*(_aligned(size, np.dtype(kind)) for size, kind in zip(sizes, _KINDS, strict=True)))


def addresses_of(room: Room) -> Array:
    """The address and the length of each of a room's arrays, as the compiled loops take them."""
    return np.array([(each.ctypes.data, len(each)) for each in room], np.int64)


def call_of(after: int, kind: int, span: int, operands: Operands, window: Geometry, share: ThreadShare) -> list[int]:
    """One call as the compiled loops take it. It may begin once the first `after` calls are done."""
    return [kind, span, *window, *share, *chain.from_iterable(operands), after]


def _aligned(size: int, kind: np.dtype[np.generic]) -> Array:
    memory = np.zeros(size * kind.itemsize + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size * kind.itemsize].view(kind)
