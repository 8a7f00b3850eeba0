"""The NPU's integer arithmetic, stated once. The simulator has its own kernels and must agree."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RESCALE = np.dtype(
    [
        ("offset", "<i8"),
        ("multiplier", "<i4"),
        ("addend_multiplier", "<i4"),
        ("slope", "<i4"),
        ("low", "<i4"),
        ("high", "<i4"),
        ("zero_point", "<i2"),
        ("shift", "<i2"),
    ]
)
"""One output channel's way from accumulator to stored integer."""

SLOPE_BITS = 16
MEAN_BITS = 8
TABLE_FRACTION_BITS = 7
TABLE_POINTS = 513
TABLE_END = (1 << 15) - 1
MASKED = -(1 << 15)
"""In a softmax's mask, this stands for minus infinity."""
LOGIT_BITS = 16
LOWEST_LOGIT = -(1 << 30)
LARGEST_LOGIT = -LOWEST_LOGIT - (32 << LOGIT_BITS)
"""In size. A masked logit stays 32 halvings below any other, so that its probability is 0."""
LOGIT_STEP = math.log(2) / (1 << LOGIT_BITS)
PROBABILITY_BITS = 22
NORMALIZED_BITS = 16
NORM_INPUT_BITS = 22
HALVING = np.rint(np.exp2(15 - np.arange(TABLE_POINTS) / (TABLE_POINTS - 1))).astype(np.int32)
"""The multi-function unit's fixed table: 2**15 down to 2**14."""


@dataclass(frozen=True)
class Window:
    """A sliding window over height and width. Padding at the far side follows from the output's size."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)

    def span(self, axis: int, outputs: int = 1) -> int:
        """How many input positions, padding included, lie under `outputs` neighbouring windows."""
        return (outputs - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1


def repeated_square(values: Array, times: int, out: Array | None = None) -> Array:
    """The values to the power of 2**times, which `**` takes many times as long for."""
    power: Array = np.square(values, out=out)
    for _ in range(times - 1):
        np.square(power, out=power)
    return power


def integer_type(bits: int) -> np.dtype[Any]:
    return np.dtype(f"<i{max(bits // 8, 1)}")


def integer_range(bits: int) -> tuple[int, int]:
    return -(1 << bits - 1), (1 << bits - 1) - 1


def quantize(real: Array, scale: Array, zero_point: Array, bits: int) -> Array:
    """Rounds half to even and saturates, as ONNX's QuantizeLinear does. Only pixels have a zero point's fraction."""
    whole = np.rint(zero_point)
    with np.errstate(over="ignore"):
        steps = np.asarray(real / scale + (zero_point - whole) if np.any(whole != zero_point) else real / scale)
    steps = np.rint(steps, out=steps).astype(np.result_type(steps, whole), copy=False)
    steps += whole
    return steps.clip(*integer_range(bits), out=steps).astype(integer_type(bits))


def dequantize(stored: Array, scale: Array, zero_point: Array) -> Array:
    return np.asarray((stored.astype(np.float32) - zero_point) * scale, np.float32)


def pack(integers: Array) -> Array:
    """Two 4-bit integers to a byte along the last axis, the first in the low half."""
    even = np.pad(integers, [(0, 0)] * (integers.ndim - 1) + [(0, integers.shape[-1] % 2)]).astype(np.int8)
    return np.asarray(even[..., ::2] & 15 | even[..., 1::2] << 4)


def unpack(packed: Array, count: int) -> Array:
    return np.stack([packed << 4 >> 4, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)[..., :count]


def by_input(multipliers: Array, inputs: int) -> Array:
    """Spreads the last axis's groups over the inputs, in equal runs but for a shorter last one."""
    return np.repeat(multipliers, -(-inputs // multipliers.shape[-1]), axis=-1)[..., :inputs]


def rescale(accumulator: Array, addend: Array | int, records: Array) -> Array:
    """Narrows int64 accumulators, whose last axis is the channel, rounding half up."""
    wide = accumulator * records["multiplier"] + addend * records["addend_multiplier"] + records["offset"]
    bent = (wide < 0) & (records["slope"] != 1 << SLOPE_BITS)
    wide = np.where(bent, (wide >> SLOPE_BITS) * records["slope"], wide)
    shift = records["shift"].astype(np.int64)
    narrow = (wide + (1 << shift >> 1)) >> shift
    return np.asarray(np.clip(narrow + records["zero_point"], records["low"], records["high"]))


def interpolate(position: Array, table: Array) -> Array:
    """Reads a 513-point table at 16-bit positions. The result has seven fraction bits."""
    points = table.astype(np.int64)
    index, fraction = np.divmod(position + (1 << 15), 1 << TABLE_FRACTION_BITS)
    return np.asarray((points[index] << TABLE_FRACTION_BITS) + (points[index + 1] - points[index]) * fraction)


def mean(total: Array, count: Array) -> Array:
    """An average with eight fraction bits, rounded half up."""
    return np.asarray(((total << MEAN_BITS) + count // 2) // count)


def softmax(logits: Array) -> Array:
    """Along the last axis. Logits are powers of 2 with 16 fraction bits; probabilities have 22."""
    whole, fraction = np.divmod(logits.max(-1, keepdims=True) - logits, 1 << LOGIT_BITS)
    powers = interpolate(fraction - (1 << 15), HALVING) >> np.minimum(whole, 31)
    return np.asarray(powers * ((1 << 30 + PROBABILITY_BITS) // powers.sum(-1, keepdims=True)) >> 30)


def normalize(values: Array, epsilon: int, centred: bool) -> Array:
    """Along the last axis, with 16 fraction bits. `values` stay within ±2**22, so no sum passes 63 bits."""
    count = values.shape[-1]
    if centred:
        values = values - (values.sum(-1, keepdims=True) + count // 2) // count
    variance = np.square(values).sum(-1, keepdims=True) // count + epsilon
    root = np.vectorize(math.isqrt, otypes=[np.int64])(np.maximum(variance, 1) << 14)
    return np.asarray((values * ((1 << 37 + NORMALIZED_BITS) // root) + (1 << 29)) >> 30)


def sqnr_db(signal: float, noise: float) -> float:
    """Signal to noise, from sums of squares. It stays within ±200 dB, so that JSON can hold it."""
    if noise == 0:
        return 200.0
    return float(10 * np.log10(np.clip(np.nan_to_num(signal / noise), 1e-20, 1e20)))
