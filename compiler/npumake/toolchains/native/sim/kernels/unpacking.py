"""4-bit weights to bytes."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from npumake.numerics import Array


def _unpack(packed: Array, scales: Array, weights: Array) -> None:
    """`weights` is [output and tap, input], and `scales` is [output, group of inputs]."""
    depth, taps = weights.shape[1], len(weights) // len(scales)
    run = -(-depth // scales.shape[1])
    for row in range(len(weights)):
        source, target = packed[row], weights[row]
        for pair in range(depth // 2):
            target[2 * pair], target[2 * pair + 1] = np.int8(source[pair] << 4) >> 4, source[pair] >> 4
        if depth % 2:
            target[depth - 1] = np.int8(source[depth // 2] << 4) >> 4
        for group in range(scales.shape[1]):
            part, scale = target[group * run : (group + 1) * run], scales[row // taps, group]
            for term in range(len(part)):
                part[term] *= scale


unpack = cast("Callable[[Array, Array, Array], None]", cast(Any, numba.njit)(cache=True, nogil=True)(_unpack))
