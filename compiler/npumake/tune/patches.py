"""Picks the input patches that a layer's weights are fitted to."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from npumake.numerics import Array, Window

MOST_ROWS = 1 << 15
MOST_ELEMENTS = 1 << 25
"""Of the patches of one layer."""


def patches_of(maps: Iterable[Array], samples: int, window: Window, grid: Sequence[int], channels: int) -> Array:
    """What lies under randomly picked windows, as [patch, tap, channel].

    `maps` has each sample's input, with the channels last. `grid` is the result's batch, height and width.
    """
    taps, pixels = math.prod(window.kernel), math.prod(grid)
    count = min(max(min(MOST_ROWS, MOST_ELEMENTS // (taps * channels)) // samples, 1), pixels)
    random, found = np.random.default_rng(0), np.empty((samples, count, *window.kernel, channels), np.float32)
    for sample, x in enumerate(maps):
        batch, *corner = np.unravel_index(np.sort(random.choice(pixels, count, replace=False)), grid)
        rows, columns = (
            corner[a][:, None] * window.stride[a] + np.arange(window.kernel[a]) * window.dilation[a] - window.pad[a]
            for a in (0, 1)
        )
        height, width = x.shape[1:3]
        inside = ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None]
        index = batch[:, None, None], rows.clip(0, height - 1)[:, :, None], columns.clip(0, width - 1)[:, None]
        np.multiply(x[index], inside[..., None], out=found[sample])
    return found.reshape(samples * count, taps, channels)
