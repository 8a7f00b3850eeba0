"""Conv and ConvTranspose: plain, grouped, depthwise and dilated, over one or two axes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.constraints import FINITE_CONSTANTS, at_most, constant, fits_sram, sums_at_most
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import WHOLE, Part, Pending, grid_of
from npumake.lowering.network.layers import Filters, Kernel, Kind, Operand, Value
from npumake.lowering.registry import Operator, register
from npumake.lowering.windows import WINDOW, kernel_of, reach, window_of
from npumake.numerics import Array, Window

ALL = slice(None)


def _groups(node: Node) -> int:
    return int(node.attributes.get("group", 1))


def _depth(node: Node) -> int:
    """The input channels that one output channel reads."""
    return node.inputs[0].shape[1] // _groups(node)


def _taps(node: Node) -> int:
    return math.prod(kernel_of(node))


def _parts(
    x: Value, filters: Filters, groups: int, window: Window, pixels: tuple[slice, ...] = WHOLE[:3]
) -> Iterator[Part]:
    def part(kind: Kind, source: Value, channels: slice) -> Part:
        share = replace(filters, outputs=channels)
        kernel = Kernel(kind, Operand.of(source), weights=share.picked, window=window, filters=share)
        return Part(kernel, (*pixels, channels))

    if window.kernel == (1, 1) and window.pad == (0, 0) and pixels == WHOLE[:3]:
        # Pixels that a stride skips need not be loaded.
        skipping = (ALL, *(slice(None, None, stride) for stride in window.stride), ALL)
        x, window = x[skipping], Window()
    depth, outputs = filters.whole.shape[3], len(filters.whole) // groups
    if depth == 1 and groups > 1:
        yield from (part(Kind.DEPTHWISE, x, slice(multiple, None, outputs)) for multiple in range(outputs))
        return
    for group in range(groups):
        source = x[ALL, ALL, ALL, group * depth : (group + 1) * depth]
        yield part(Kind.CONV, source, slice(group * outputs, (group + 1) * outputs))


def _biased(lowering: Lowering, node: Node, parts: list[Part]) -> Pending:
    bias = node.input("B")
    return lowering.result(node.output.shape, 1, parts).affine(1.0, bias.array.astype(np.float64) if bias else 0.0)


def _as_filters(node: Node, given: Array) -> Array:
    return given.reshape(*given.shape[:2], *window_of(node).kernel).transpose(0, 2, 3, 1)


def _as_transposed_filters(node: Node, given: Array) -> Array:
    grouped = given.reshape(_groups(node), _depth(node), given.shape[1], *window_of(node).kernel)
    return grouped.transpose(0, 2, 3, 4, 1).reshape(-1, *grouped.shape[3:], _depth(node))


def _lower_conv(lowering: Lowering, node: Node) -> Pending:
    x = lowering.as_grid(lowering.value(node.inputs[0]), 1)
    filters = lowering.filters(node, _as_filters(node, node.inputs[1].array))
    return _biased(lowering, node, list(_parts(x, filters, _groups(node), window_of(node))))


class _Phase(NamedTuple):
    """The outputs, a stride apart, that meet the same taps. They are an ordinary convolution of the input."""

    outputs: slice
    taps: list[int]
    """Empty where these outputs are only the bias."""
    first_input: int


def _phases(window: Window, axis: int, inputs: int, outputs: int) -> Iterator[_Phase]:
    stride, dilation = window.stride[axis], window.dilation[axis]
    for phase in range(min(stride, outputs)):
        shifted = phase + window.pad[axis]
        taps = [k for k in reversed(range(window.kernel[axis])) if (shifted - k * dilation) % stride == 0]
        first = (shifted - taps[0] * dilation) // stride if taps else inputs
        yield _Phase(slice(phase, None, stride), *((taps, first) if first < inputs else ([], 0)))


def _lower_transposed(lowering: Lowering, node: Node) -> Pending:
    x, window, groups = lowering.as_grid(lowering.value(node.inputs[0]), 1), window_of(node), _groups(node)
    grid, whole = (
        grid_of(node.output.shape, 1),
        lowering.filters(node, _as_transposed_filters(node, node.inputs[1].array)),
    )
    spacing_y, spacing_x = (d // math.gcd(d, s) for d, s in zip(window.dilation, window.stride, strict=True))
    parts: list[Part] = []
    for rows, columns in itertools.product(*(_phases(window, a, x.shape[a + 1], grid[a + 1]) for a in (0, 1))):
        filters = replace(whole, taps=(rows.taps, columns.taps))
        pad = (max(-rows.first_input, 0), max(-columns.first_input, 0))
        source = x[ALL, max(rows.first_input, 0) :, max(columns.first_input, 0) :, ALL]
        plain = replace(Window(filters.picked.shape[1:3], pad=pad), dilation=(spacing_y, spacing_x))
        parts += _parts(source, filters, groups, plain, (ALL, rows.outputs, columns.outputs))
    return _biased(lowering, node, parts)


_CONSTRAINTS = (
    constant("W", "B"),
    FINITE_CONSTANTS,
    *WINDOW,
    at_most("kernel taps", _taps, lambda limits: limits.max_kernel_taps, "use several smaller kernels"),
    sums_at_most(lambda node: _taps(node) * _depth(node)),
    # Input, weights and zero points, at up to two bytes each.
    fits_sram(lambda node: 2 * _depth(node) * (reach(node) + _taps(node) + 1)),
)
_CONV = Operator(
    _lower_conv,
    _CONSTRAINTS,
    channel_axis=lambda *_: 1,
    reads_axis=1,
    macs=lambda node: node.output.size * math.prod(node.inputs[1].shape[1:]),
)
register(_CONV, "Conv")
register(
    replace(_CONV, lower=_lower_transposed, macs=lambda n: n.inputs[0].size * math.prod(n.inputs[1].shape[1:])),
    "ConvTranspose",
)
