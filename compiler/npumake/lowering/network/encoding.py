"""How a tensor is stored where that is given: by an already quantized source, or as pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from npumake.numerics import Array, quantize


@dataclass(frozen=True)
class Encoding:
    """One scale and zero point, or one of each for every position along `axis`.

    The zero points are those of signed integers, so uint8 and int8 of the same real values are equal. They are
    whole, but for normalized pixels, whose mean lies between two grey levels.
    """

    scale: tuple[float, ...]
    zero_point: tuple[float, ...]
    bits: int
    axis: int | None = None

    @classmethod
    def of(cls, scale: Array, zero_point: Array, dtype: np.dtype[Any], axis: int) -> "Encoding":
        bits = 8 * dtype.itemsize
        signed = zero_point.astype(np.int64) - _offset(dtype)
        scales, zeros = (tuple(each.tolist()) for each in np.broadcast_arrays(np.ravel(scale), np.ravel(signed)))
        if len(set(zip(scales, zeros, strict=True))) == 1:
            return cls(scales[:1], zeros[:1], bits)
        return cls(scales, zeros, bits, axis)

    def spread(self, rank: int) -> Array:
        """Scales, zero points and bits along a first axis. The others broadcast to the tensor."""
        rows = np.array([self.scale, self.zero_point, [self.bits] * len(self.scale)])
        return rows.reshape(3, *(-1 if axis == self.axis else 1 for axis in range(rank)))

    def real(self, stored: Array) -> Array:
        scale, zero_point, _ = self.spread(stored.ndim)
        return np.asarray((stored - zero_point - _offset(stored.dtype)) * scale)

    def stored(self, real: Array, dtype: np.dtype[Any]) -> Array:
        scale, zero_point, _ = self.spread(real.ndim)
        return np.asarray(quantize(real, scale, zero_point, self.bits).astype(np.int64) + _offset(dtype), dtype)

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest real value."""
        low, high = ends(self.spread(0 if self.axis is None else self.axis + 1))
        return float(low.min()), float(high.max())


def _offset(dtype: np.dtype[Any]) -> int:
    return 1 << 8 * dtype.itemsize - 1 if dtype.kind == "u" else 0


def ends(grids: Array) -> tuple[Array, Array]:
    """The least and the greatest real values, given scales, zero points and bits along a first axis."""
    scale, zero_point, bits = grids
    half = np.exp2(bits - 1)
    return (-half - zero_point) * scale, (half - 1 - zero_point) * scale
