"""Conv and ConvTranspose: plain, grouped, depthwise and dilated, over one or two axes."""

import itertools
import math

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.windows import window_of
from npumake.numerics import Window
from npumake.quantize.per_tensor.graph import Int8Weights
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.copies import padded
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.windows import as_map, convolved, from_map, pixels_of


def _conv(writing: Writing, node: Node) -> Laid:
    weights, window = writing.body.weights[node.inputs[1].name], window_of(node)
    integers = weights.integers.reshape(*weights.integers.shape[:2], *window.kernel).transpose(0, 2, 3, 1)
    filters, pixels = Int8Weights(integers, weights.scale, 0), pixels_of(node.output.shape)
    x = as_map(writing.operand(node))
    return from_map(convolved(x, filters, node.inputs[2].array, writing.grid(node), window, pixels), node)


def _taps(window: Window, axis: int) -> list[tuple[int, int]]:
    """For each tap: the outputs that it reaches, as a remainder by the stride, and its input's offset from theirs."""
    reached = (tap * window.dilation[axis] - window.pad[axis] for tap in range(window.kernel[axis]))
    return [(position % window.stride[axis], -(position // window.stride[axis])) for position in reached]


def _transposed(writing: Writing, node: Node) -> Laid:
    """An ordinary convolution makes each block of stride × stride outputs as channels, which are then spread out.

    Unlike TFLite's own operator, that serves for every stride, dilation and number of groups.
    """
    weights, window = writing.body.weights[node.inputs[1].name], window_of(node)
    groups, (batch, channels, *_) = node.attributes.get("group", 1), node.output.shape
    given = weights.integers.reshape(groups, -1, channels // groups, *window.kernel)
    rows, columns = _taps(window, 0), _taps(window, 1)
    top, left = (min(offset for _, offset in taps) for taps in (rows, columns))
    kernel = max(offset for _, offset in rows) - top + 1, max(offset for _, offset in columns) - left + 1

    block = (groups, *window.stride, channels // groups)
    integers = np.zeros((*block, *kernel, given.shape[1]), np.int8)
    for (i, (row, down)), (j, (column, across)) in itertools.product(enumerate(rows), enumerate(columns)):
        integers[:, row, column, :, down - top, across - left] = given[..., i, j].transpose(0, 2, 1)
    scales, bias = (
        np.broadcast_to(np.resize(each, channels).reshape(groups, 1, 1, -1), block).reshape(-1)
        for each in (weights.scale, node.inputs[2].array)
    )
    filters = Int8Weights(integers.reshape(-1, *integers.shape[4:]), scales, 0)

    pixels = pixels_of(node.output.shape)
    blocks = tuple(math.ceil(size / stride) for size, stride in zip(pixels, window.stride, strict=True))
    plain = Window(kernel, pad=(-top, -left))
    y = convolved(as_map(writing.operand(node)), filters, bias, writing.grid(node), plain, blocks)
    height, width = (count * stride for count, stride in zip(blocks, window.stride, strict=True))
    spread = Laid.of(y, (batch, *blocks, *block)).arranged((0, 1, 4, 2, 5, 3, 6))
    surplus = [(0, 0), (0, pixels[0] - height), (0, pixels[1] - width), (0, 0)]
    return from_map(padded(spread.reshaped((batch, height, width, channels)), surplus), node)


WRITERS: dict[str, Write] = {"Conv": _conv, "ConvTranspose": _transposed}
