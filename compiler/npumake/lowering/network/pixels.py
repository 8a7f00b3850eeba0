"""A float input that is also taken as bytes, with the normalization that leads from the one to the other."""

from dataclasses import dataclass

import numpy as np

from npumake.lowering.network.encoding import Encoding
from npumake.numerics import Array


@dataclass(frozen=True)
class Pixels:
    """The input's value is (pixel - zero) * scale, with one of each or one for every position along `axis`."""

    axis: int
    scale: list[float]
    zero: list[float]

    def real(self, pixels: Array) -> Array:
        scale, zero = self._spread(pixels.ndim)
        return np.asarray((pixels - zero) * scale, np.float32)

    def levels(self, real: Array) -> Array:
        scale, zero = self._spread(real.ndim)
        return np.asarray(np.clip(np.rint(real / scale + zero), 0, 255), np.uint8)

    def _spread(self, rank: int) -> tuple[Array, Array]:
        shape = (-1, *[1] * (rank - 1 - self.axis))
        return np.reshape(self.scale, shape), np.reshape(self.zero, shape)

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that a pixel can stand for."""
        scale, zero = np.array(self.scale), np.array(self.zero)
        return float(((0 - zero) * scale).min()), float(((255 - zero) * scale).max())

    @property
    def encoding(self) -> Encoding:
        """The encoding with which the NPU stores the pixels themselves, less 128."""
        zero_point = tuple(float(np.float32(each - 128)) for each in self.zero)
        scale = tuple(float(np.float32(each)) for each in self.scale)
        return Encoding(scale, zero_point, 8, self.axis if len(scale) > 1 else None)
