"""Pad, in all its modes."""

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.constraints import FINITE_CONSTANTS, constant, requires
from npumake.lowering.context import Lowering
from npumake.lowering.encodings import fill_of
from npumake.lowering.network.layers import Value
from npumake.lowering.network.view import along
from npumake.lowering.registry import Operator, register


def pad(lowering: Lowering, x: Value, axis: int, widths: tuple[int, int], number: float, channel_axis: int) -> Value:
    """`x` with a constant before and after it on one axis."""
    if not any(widths):
        return x
    filler = lowering.filled(x[along(axis, slice(1), len(x.shape))], number)
    before, after = ([filler.broadcast_to((*x.shape[:axis], n, *x.shape[axis + 1 :]))] if n else [] for n in widths)
    return lowering.concat([*before, x, *after], axis, channel_axis)


def pad_widths(node: Node) -> list[tuple[int, int, int]]:
    """The axis, and how much is added before and after. A negative width crops."""
    rank, pads = len(node.output.shape), node.argument("pads")
    axes = [axis % rank for axis in node.argument("axes", range(rank))]
    return list(zip(axes, pads, pads[len(axes) :], strict=False))


def _lower(lowering: Lowering, node: Node) -> Value:
    x, channel_axis = lowering.part_of(node.output, node.inputs[0]), lowering.axes[node.output]
    mode = node.attributes.get("mode", "constant")
    if fill_of(node) and not lowering.is_destined(node.output) and lowering.grids(x).any():
        # The source's scale for the input need not hold the fill.
        x = lowering.store(lowering.loaded(x, channel_axis), node.output.name, wide=True)
    for axis, before, after in pad_widths(node):
        x = x[along(axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)), len(x.shape))]
        widths = max(before, 0), max(after, 0)
        if mode == "constant":
            x = pad(lowering, x, axis, widths, fill_of(node), channel_axis)
        else:
            x = lowering.take(x, np.pad(np.arange(x.shape[axis]), widths, mode).tolist(), axis, channel_axis)
    return x


def _degenerate(node: Node) -> str | None:
    shape = node.inputs[0].shape
    if any(shape[axis] + min(before, 0) + min(after, 0) < 1 for axis, before, after in pad_widths(node)):
        return "it crops all of the input"
    return None if np.isfinite(fill_of(node)) else f"it pads with {fill_of(node)}"


register(
    Operator(
        _lower,
        [
            constant("pads", "constant_value", "axes"),
            FINITE_CONSTANTS,
            requires("padding", "finite, and some input kept", _degenerate, "pad with a finite number"),
        ],
        moves_data=True,
    ),
    "Pad",
)
