"""What convolutions and pools share: a window over one or two spatial axes."""

import math
from collections.abc import Sequence

from npumake.graph.model import Node
from npumake.lowering.constraints import at_most, requires
from npumake.numerics import Window


def kernel_of(node: Node) -> Sequence[int]:
    return node.attributes.get("kernel_shape") or node.inputs[1].shape[2:]


def window_of(node: Node) -> Window:
    """The sliding window of a convolution or a pool. A one-dimensional one has height 1."""
    rank = len(kernel_of(node))

    def pair(name: str, default: int) -> tuple[int, int]:
        given: list[int] = node.attributes.get(name) or []
        *_, height, width = (default, default, *given[:rank])
        return height, width

    *_, height, width = (1, *kernel_of(node))
    return Window((height, width), pair("strides", 1), pair("dilations", 1), pair("pads", 0))


def reach(node: Node) -> int:
    """The input pixels that one output's window spans."""
    window, sizes = window_of(node), (1, *node.inputs[0].shape[2:])[-2:]
    return math.prod(min(window.span(axis), size) for axis, size in enumerate(sizes))


WINDOW = (
    requires(
        "spatial axes",
        "1 or 2",
        lambda node: None if len(kernel_of(node)) <= 2 else str(len(kernel_of(node))),
        "factor it into layers over two axes and over one",
    ),
    at_most(
        "stride and dilation",
        lambda node: max(*window_of(node).stride, *window_of(node).dilation),
        lambda limits: limits.max_stride,
        "slice the input first",
    ),
)
