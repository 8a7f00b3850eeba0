"""MaxPool and AveragePool, over one or two axes."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from npumake.graph.model import Node, Shape
from npumake.lowering.windows import window_of
from npumake.numerics import Array, Window
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import padded, sliced
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.ops.arithmetic import combined
from npumake.toolchains.tflite.tensors import Stored, fitted
from npumake.toolchains.tflite.windows import (
    as_map,
    convolved,
    from_map,
    pixels_of,
    rounded_filters,
    slid,
    steps_far,
)


def _pool(op: str, x: Stored, window: Window, pixels: Shape, options: dict[str, Any]) -> Stored:
    height, width = window.kernel
    return x.then(op, shape=(x.shape[0], *pixels, x.shape[3]), filterHeight=height, filterWidth=width, **options)


def _covering(x: Stored, window: Window, pixels: Shape, fill: float) -> Stored:
    """`x` with all the padding that the windows reach."""
    after = [max(window.span(a, pixels[a]) - window.pad[a] - x.shape[a + 1], 0) for a in (0, 1)]
    return padded(x, [(0, 0), *zip(window.pad, after, strict=True), (0, 0)], fill)


def _max_pool(writing: Writing, node: Node) -> Laid:
    x, window, pixels = as_map(writing.operand(node)), window_of(node), pixels_of(node.output.shape)
    lowest = x.grid.ends[0]
    if window.dilation == (1, 1):
        return from_map(slid(x, window, pixels, partial(_pool, "MAX_POOL_2D"), any_stride=True, fill=lowest), node)
    x = _covering(x, window, pixels, lowest)
    for axis, (stride, dilation) in enumerate(zip(window.stride, window.dilation, strict=True)):
        firsts = range(0, window.span(axis), dilation)
        taps = [sliced(x, axis + 1, range(first, first + pixels[axis] * stride, stride)) for first in firsts]
        x = reduce(lambda left, right: combined("MAXIMUM", left, right, left.grid), taps)
    return from_map(x, node)


def _counted(node: Node, axis: int) -> Array:
    """By how many taps each output along this axis divides."""
    window, size = window_of(node), pixels_of(node.inputs[0].shape)[axis]
    first, stop = 0, size
    if node.attributes.get("count_include_pad"):
        pads = node.attributes.get("pads") or [0, 0]
        first, stop = -window.pad[axis], size + (0, *pads[len(pads) // 2 :])[-2:][axis]
    starts = np.arange(pixels_of(node.output.shape)[axis]) * window.stride[axis] - window.pad[axis]
    taps = starts[:, None] + np.arange(window.kernel[axis]) * window.dilation[axis]
    return np.asarray(np.maximum(((first <= taps) & (taps < stop)).sum(axis=1), 1))


def _average_pool(writing: Writing, node: Node) -> Laid:
    """Averages over whole windows, with zeros outside. Where some taps do not count, a product makes up for them."""
    x, window, pixels = as_map(writing.operand(node)), window_of(node), pixels_of(node.output.shape)
    taps, grid = math.prod(window.kernel), writing.grid(node)
    gains = taps / np.outer(_counted(node, 0), _counted(node, 1))
    is_whole = bool((gains == 1).all())
    x = x if is_whole else x.widened()
    is_plain = is_whole and x.grid == grid and window.pad == (0, 0)
    if (is_plain or steps_far(window, pixels)) and window.dilation == (1, 1):
        x = x if x.grid == grid else x.widened()
        unpadded = Window(window.kernel, window.stride)
        pool = partial(_pool, "AVERAGE_POOL_2D")
        y = slid(_covering(x, window, pixels, 0.0), unpadded, pixels, pool, any_stride=True)
    else:  # A depthwise convolution, unlike a pool, counts its padding and may write another grid.
        bias = np.zeros(x.shape[3])
        filters = rounded_filters(x, np.full((x.shape[3], *window.kernel, 1), 1 / taps), bias)
        y = convolved(x, filters, bias, grid if is_whole else x.grid, window, pixels)
    return from_map(y if is_whole else combined("MUL", y, fitted(gains[None, :, :, None], 16), grid), node)


WRITERS: dict[str, Write] = {"AveragePool": _average_pool, "MaxPool": _max_pool}
