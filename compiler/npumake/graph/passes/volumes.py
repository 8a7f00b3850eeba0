"""Spells out 3-D convolutions and pools with 2-D ones, whose batch holds the frames of the volume."""

from collections import defaultdict
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.relayout import moved, original, spell_out_with_moves
from npumake.graph.passes.spelling import (
    Make,
    Recipe,
    attributes_of,
    inputs_of,
    required,
    shape_of,
    weights_of,
)

_BY_AXIS = ("kernel_shape", "strides", "dilations", "pads", "output_padding")


class _Depth(NamedTuple):
    """A window along the depth."""

    stride: int
    dilation: int
    before: int
    after: int

    @classmethod
    def of(cls, node: ir.Node) -> "_Depth":
        stride, dilation = (node.attributes.get_ints(name, [1])[0] for name in ("strides", "dilations"))
        return cls(stride, dilation, *node.attributes.get_ints("pads", [0] * 6)[::3])


def spell_out_volumes(model: ir.Model) -> bool:
    """Rewrite windows over three axes with the same MACs, and return whether anything changed."""
    return spell_out_with_moves(model, _RECIPES)


def _frames(make: Make, volume: ir.Value) -> ir.Value:
    """From [batch, channels, depth, height, width] to [batch * depth, channels, height, width]."""
    batch, channels, depth, *sizes = shape_of(volume)
    return original(volume) or make.reshape(make.transpose(volume, 0, 2, 1, 3, 4), batch * depth, channels, *sizes)


def _volume(make: Make, frames: ir.Value, batch: int) -> ir.Value:
    return moved(make, frames, lambda m, x: m.transpose(m.reshape(x, batch, -1, *shape_of(x)[1:]), 0, 2, 1, 3, 4))


def _by_depth(make: Make, frames: ir.Value, batch: int) -> ir.Value:
    """From frames to [batch, depth, channels, pixels]."""
    count, channels, height, width = shape_of(frames)
    return make.reshape(frames, batch, count // batch, channels, height * width)


def _planar(node: ir.Node) -> dict[str, Any]:
    """Return a node's attributes without the depth."""
    given = attributes_of(node)
    return given | {name: [n for axis, n in enumerate(given[name]) if axis % 3] for name in _BY_AXIS if name in given}


def _convolution(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    if rank != 5:
        return None
    (x, w), bias, window = required(node, 2), inputs_of(node, 3)[2], _Depth.of(node)
    weights, (batch, _, _, *sizes), depth = weights_of(w), shape_of(x), shape_of(node.outputs[0])[2]
    padded = _by_depth(make, _frames(make, x), batch)
    if window.before or window.after:
        padded = make("Pad", padded, pads=[0, window.before, 0, 0, 0, window.after, 0, 0])
    starts = range(0, weights.shape[2] * window.dilation, window.dilation)
    taps = [make.take(padded, range(start, start + depth * window.stride, window.stride), 1) for start in starts]

    def planar(source: ir.Value, filters: np.ndarray, last: bool = True) -> ir.Value:
        frames = make.reshape(source, batch * depth, -1, *sizes)
        return make("Conv", frames, filters, *([bias] if bias and last else []), **_planar(node))

    if node.attributes.get_int("group", 1) == 1:  # The taps along the depth become channels, so that one sum has all.
        stacked = weights.swapaxes(1, 2).reshape(len(weights), -1, *weights.shape[3:])
        return _volume(make, planar(make.concat(taps, 2), stacked), batch)
    total = None
    for index, tap in enumerate(taps):
        total = make.plus(planar(tap, weights[:, :, index], tap is taps[-1]), total)
    assert total is not None
    return _volume(make, total, batch)


def _transposed(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    """Each tap along the depth makes a frame of every frame, and each frame of the result sums those that reach it."""
    if rank != 5:
        return None
    (x, w), bias, window = required(node, 2), inputs_of(node, 3)[2], _Depth.of(node)
    weights, (batch, _, inputs, *_), (_, channels, depth, *sizes) = (
        weights_of(w),
        shape_of(x),
        shape_of(node.outputs[0]),
    )
    frames, taps = _frames(make, x), weights.shape[2]
    spread = [
        _by_depth(make, make("ConvTranspose", frames, weights[:, :, k], **_planar(node)), batch) for k in range(taps)
    ]
    reaching = defaultdict(list)
    for tap, frame in np.ndindex(taps, inputs):
        reaching[frame * window.stride + tap * window.dilation - window.before].append(tap * inputs + frame)
    zeros = taps * inputs
    rounds = [*zip_longest(*(reaching[frame] or [zeros] for frame in range(depth)), fillvalue=zeros)]
    every = make.concat(spread, 1)
    if any(zeros in each for each in rounds):
        every = make("Pad", every, pads=[0, 0, 0, 0, 0, 1, 0, 0])
    total = reduce(make.plus, (make.reshape(make.take(every, each, 1), -1, channels, *sizes) for each in rounds))
    return _volume(make, make.plus(total, bias and make.reshape(bias, -1, 1, 1)), batch)


def _pool(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    """A maximum or a mean over a box is one over each frame, and then one along the depth."""
    if rank != 5:
        return None
    (x,), given, window = required(node, 1), attributes_of(node), _Depth.of(node)
    batch, frames = shape_of(x)[0], make(node.op_type, _frames(make, x), **_planar(node))
    if given["kernel_shape"][0] == window.stride == 1:
        return _volume(make, frames, batch)
    given |= {name: [given[name][0], 1] for name in _BY_AXIS if name in given}
    given["pads"] = [window.before, 0, window.after, 0]
    pooled = make(node.op_type, make.transpose(_by_depth(make, frames, batch), 0, 2, 1, 3), **given)
    return _volume(make, make.reshape(make.transpose(pooled, 0, 2, 1, 3), -1, *shape_of(frames)[1:]), batch)


_RECIPES: dict[str, Recipe] = {
    "AveragePool": _pool,
    "Conv": _convolution,
    "ConvTranspose": _transposed,
    "MaxPool": _pool,
}
