"""Convolutions and pools on NHWC maps. TFLite pads only in one way, and an Ethos-U steps by at most 3."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from npumake.graph.model import Node, Shape
from npumake.numerics import Array, Window
from npumake.quantize.per_tensor.graph import Grid, Int8Weights
from npumake.toolchains.tflite.copies import padded, sliced
from npumake.toolchains.tflite.layout import Laid, channels_last
from npumake.toolchains.tflite.tensors import Parameter, Stored

MAX_STRIDE = 3
SAME, VALID = 0, 1
"""TFLite's two kinds of padding."""

Slide = Callable[[Stored, Window, Shape, dict[str, Any]], Stored]
"""From a map, a window, the result's height and width, and the options that they lead to, to the result."""


def pixels_of(shape: Shape) -> Shape:
    """The height and width of an ONNX map. A one-dimensional one has height 1."""
    return (1, *shape[2:])[-2:]


def as_map(x: Laid) -> Stored:
    return x.arranged(channels_last(len(x.shape))).reshaped((x.shape[0], *pixels_of(x.shape), x.shape[1]))


def from_map(y: Stored, node: Node) -> Laid:
    return Laid.of(y, node.output.shape, channels_last(len(node.output.shape)))


def slid(x: Stored, window: Window, pixels: Shape, slide: Slide, *, any_stride: bool, fill: float = 0.0) -> Stored:
    """Apply a window that may step and pad in any way. `any_stride` says that the kernel takes any stride, unpadded."""
    wanted = [stride if count > 1 else 1 for stride, count in zip(window.stride, pixels, strict=True)]
    high, wide = (s if any_stride else max(d for d in range(1, MAX_STRIDE + 1) if s % d == 0) for s in wanted)
    window, skips = replace(window, stride=(high, wide)), (wanted[0] // high, wanted[1] // wide)
    counts = tuple((count - 1) * skip + 1 for count, skip in zip(pixels, skips, strict=True))
    missing = [window.span(axis, counts[axis]) - x.shape[axis + 1] for axis in (0, 1)]
    is_same = max(window.stride) <= MAX_STRIDE and all(
        counts[a] == math.ceil(x.shape[a + 1] / window.stride[a]) and window.pad[a] == max(missing[a], 0) // 2
        for a in (0, 1)
    )
    if not is_same:
        after = [total - before for total, before in zip(missing, window.pad, strict=True)]
        # Pixels at the end that no further window would cover may stay.
        after = [0 if -stride < width < 0 else width for width, stride in zip(after, window.stride, strict=True)]
        x = _extended(x, [(0, 0), *zip(window.pad, after, strict=True), (0, 0)], fill)
    y = slide(x, window, counts, {"padding": SAME if is_same else VALID, "strideH": high, "strideW": wide})
    for axis in (0, 1):
        y = sliced(y, axis + 1, range(0, counts[axis], skips[axis]))
    return y


def _extended(x: Stored, widths: list[tuple[int, int]], fill: float) -> Stored:
    """Pads before it crops, as windows may lie wholly in the padding."""
    longer = padded(x, [(max(before, 0), max(after, 0)) for before, after in widths], fill)
    return padded(longer, [(min(before, 0), min(after, 0)) for before, after in widths])


def weights_and_bias(x: Stored, weights: Int8Weights, bias: Array) -> tuple[Parameter, Parameter]:
    """The last two inputs of a weighted operator on `x`."""
    scales = np.broadcast_to(weights.scale.reshape(-1), bias.shape).astype(np.float32)
    steps = scales.astype(np.float64) * x.grid.scale
    integers = np.rint(bias / steps)
    if x.grid.bits == 8:
        integers = np.clip(integers, -(2**31), 2**31 - 1).astype(np.int32)
    return (
        Parameter(weights.integers.astype(np.int8), scales, weights.axis),
        Parameter(integers.astype(np.int32 if x.grid.bits == 8 else np.int64), steps.astype(np.float32)),
    )


def convolved(
    x: Stored, filters: Int8Weights, bias: Array, grid: Grid, window: Window, pixels: Shape | None = None
) -> Stored:
    """A convolution with filters of [outputs, height, width, inputs of one group]."""
    outputs, *_, depth = filters.integers.shape
    is_depthwise, pixels = depth == 1 and x.shape[3] > 1, pixels or x.shape[1:3]
    if depth == x.shape[3] and window.dilation == (1, 1) and steps_far(window, pixels):
        x, filters, window = _in_blocks(x, filters, window, pixels)
    if is_depthwise:
        filters = Int8Weights(filters.integers.transpose(3, 1, 2, 0), filters.scale, 3)
    high, wide = (step if size > 1 else 1 for step, size in zip(window.dilation, window.kernel, strict=True))

    def slide(source: Stored, _: Window, counts: Shape, options: dict[str, Any]) -> Stored:
        options |= {"dilationHFactor": high, "dilationWFactor": wide}
        options |= {"depthMultiplier": outputs // x.shape[3]} if is_depthwise else {}
        op, shape = "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D", (x.shape[0], *counts, outputs)
        return source.then(op, *weights_and_bias(x, filters, bias), shape=shape, grid=grid, **options)

    return slid(x, window, pixels, slide, any_stride=False)


def steps_far(window: Window, pixels: Shape) -> bool:
    return any(stride > MAX_STRIDE and count > 1 for stride, count in zip(window.stride, pixels, strict=True))


def _in_blocks(x: Stored, filters: Int8Weights, window: Window, pixels: Shape) -> tuple[Stored, Int8Weights, Window]:
    """The same convolution with stride 1, on a map whose channels are blocks of stride × stride pixels."""
    (high, wide), outputs, depth = window.stride, len(filters.integers), x.shape[3]
    rows, columns = (math.ceil(size / stride) for size, stride in zip(window.kernel, window.stride, strict=True))
    height, width = pixels[0] + rows - 1, pixels[1] + columns - 1
    after = height * high - window.pad[0] - x.shape[1], width * wide - window.pad[1] - x.shape[2]
    x = _extended(x, [(0, 0), *zip(window.pad, after, strict=True), (0, 0)], 0.0)
    blocks = Laid.of(x, (x.shape[0], height, high, width, wide * depth)).arranged((0, 1, 3, 2, 4))
    integers = np.zeros((outputs, rows * high, columns * wide, depth), np.int8)
    integers[:, : window.kernel[0], : window.kernel[1]] = filters.integers
    integers = integers.reshape(outputs, rows, high, columns, -1).swapaxes(2, 3).reshape(outputs, rows, columns, -1)
    x = blocks.reshaped((x.shape[0], height, width, high * wide * depth))
    return x, replace(filters, integers=integers), Window((rows, columns))


def rounded_filters(x: Stored, reals: Array, bias: Array) -> Int8Weights:
    """Filters for `convolved`, as fine as they can be while the bias fits 31 bits."""
    peaks = np.abs(reals).reshape(len(reals), -1).max(axis=1)
    scales = np.maximum(np.where(peaks > 0, peaks, 1) / 127, np.abs(bias) / (x.grid.scale * 2**30)).astype(np.float32)
    return Int8Weights(np.rint(reals / scales[:, None, None, None]).astype(np.int8), scales, 0)


def mixed(x: Stored, matrix: Array, bias: Array, grid: Grid) -> Stored:
    """A 1×1 convolution along the last axis, with a real matrix of [outputs, inputs], or of [outputs, 1] to scale."""
    source = x.reshaped((1, math.prod(x.shape[:-2]), *(1, *x.shape)[-2:]))
    y = convolved(source, rounded_filters(x, matrix[:, None, None, :], bias), bias, grid, Window())
    return y.reshaped((*x.shape[:-1], len(matrix)))
