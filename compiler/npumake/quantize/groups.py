"""4-bit weights with a scale for each group of inputs.

A group's scale is a small whole multiple of its output channel's, so the products are plain 8-bit weights, and one
accumulator still takes the whole sum. A negative multiple gives a group's largest weight the level -8.
"""

import math

import numpy as np

from npumake.lowering.network.layers import Kernel
from npumake.numerics import by_input
from npumake.quantize.weights import InputMoments, Rounded, in_steps, largest_weights, limits

LARGEST_MULTIPLIER = 15
LEVELS_TRIED = (9.5, 8.8, 8.2, 7.6, 7.0)
"""At which a group's largest weight may lie. Past 8 it is clipped."""


def round_in_groups(kernel: Kernel, source: InputMoments, group_size: int) -> Rounded:
    """Rounds the weights of a 1×1 kernel to 4 bits, with a multiplier for each group of inputs."""
    low, high = limits(4)
    scale = largest_weights(kernel, source.scale) / (-low * LARGEST_MULTIPLIER)
    (steps,) = in_steps(kernel, source.scale, scale)
    (outputs, inputs), count = steps.shape, math.ceil(steps.shape[1] / group_size)
    spare = [(0, 0), (0, math.ceil(inputs / count) * count - inputs)]
    grouped = np.pad(steps, spare).reshape(outputs, count, -1)
    energy = np.pad(source.variance[None].astype(np.float32), spare).reshape(count, -1)
    energy += np.median(energy) + np.float32(1e-6)
    largest = np.take_along_axis(grouped, np.abs(grouped).argmax(2)[..., None], 2)
    sizes = (np.clip(np.rint(np.abs(largest) / level), 1, LARGEST_MULTIPLIER) for level in LEVELS_TRIED)
    tried = np.stack([np.copysign(size, -largest) for size in sizes])
    misses = (np.clip(np.rint(grouped / each), low, high) * each - grouped for each in tried)
    best = np.argmin([np.einsum("ogi,ogi,gi->og", miss, miss, energy) for miss in misses], axis=0)
    multipliers = np.take_along_axis(tried[..., 0], best[None], 0)[0].astype(np.int8)
    each = by_input(multipliers, inputs)
    integers = np.clip(np.rint(steps / each), low, high) * each
    drift = np.einsum("oi,i->o", integers - steps, source.mean.astype(np.float32)) * scale
    return Rounded(integers.astype(np.int8)[:, None, None], scale, drift, multipliers)
