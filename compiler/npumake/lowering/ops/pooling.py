"""MaxPool and AveragePool, over one or two axes."""

import math

from npumake.graph.model import Node
from npumake.lowering.constraints import at_most, fits_sram
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Part, Pending, grid_of
from npumake.lowering.network.layers import Kernel, Kind, Operand
from npumake.lowering.ops.padding import pad
from npumake.lowering.registry import Operator, register
from npumake.lowering.windows import WINDOW, window_of
from npumake.numerics import MEAN_BITS, Window


def _lower(lowering: Lowering, node: Node) -> Pending:
    x, window = lowering.as_grid(lowering.value(node.inputs[0]), 1), window_of(node)
    kind, gain = (Kind.MAXPOOL, 1.0) if node.op == "MaxPool" else (Kind.MEANPOOL, 2.0**-MEAN_BITS)
    if node.attributes.get("count_include_pad"):
        pads = node.attributes.get("pads") or [0, 0]
        after = (0, *pads[len(pads) // 2 :])[-2:]
        grid = grid_of(node.output.shape, 1)
        if all(window.span(a, grid[a + 1]) <= window.pad[a] + x.shape[a + 1] + after[a] for a in (0, 1)):
            kind, gain = Kind.SUMPOOL, 1 / math.prod(window.kernel)
        else:  # With ceil_mode a window overhangs the padding, and the overhang does not count.
            for axis in (0, 1):
                x = pad(lowering, x, axis + 1, (window.pad[axis], after[axis]), 0.0, channel_axis=3)
            window = Window(window.kernel, window.stride, window.dilation)
    return lowering.result(node.output.shape, 1, [Part(Kernel(kind, Operand.of(x), window=window))]).affine(gain, 0.0)


register(
    Operator(
        _lower,
        (
            *WINDOW,
            at_most("outputs", lambda node: len(node.outputs), lambda _: 1, "do without the indices"),
            fits_sram(lambda node: 2 * window_of(node).span(0) * window_of(node).span(1)),
        ),
        channel_axis=lambda *_: 1,
        reads_axis=1,
    ),
    "AveragePool",
    "MaxPool",
)
