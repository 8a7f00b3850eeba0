"""Reductions and global pools: a pool whose window is all of the reduced axes."""

import math
from typing import NamedTuple

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.constraints import constant, fits_sram
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Part, Pending
from npumake.lowering.network.layers import Function, Kernel, Kind, Operand
from npumake.lowering.registry import Axes, Operator, register
from npumake.numerics import Window


class _Recipe(NamedTuple):
    kind: Kind
    first: Function | None = None
    gain: float = 1.0
    averages: bool = False


_RECIPES = {
    "GlobalAveragePool": _Recipe(Kind.SUMPOOL, averages=True),
    "GlobalMaxPool": _Recipe(Kind.MAXPOOL),
    "ReduceL1": _Recipe(Kind.SUMPOOL, np.abs),
    "ReduceMax": _Recipe(Kind.MAXPOOL),
    "ReduceMean": _Recipe(Kind.SUMPOOL, averages=True),
    "ReduceMin": _Recipe(Kind.MAXPOOL, np.negative, gain=-1.0),
    "ReduceSum": _Recipe(Kind.SUMPOOL),
    "ReduceSumSquare": _Recipe(Kind.SUMPOOL, np.square),
}


def reduced_axes(node: Node) -> list[int]:
    rank = len(node.inputs[0].shape)
    if node.op.startswith("Global"):
        return list(range(2, rank))
    axes = np.ravel(node.argument("axes", [])).tolist()
    return sorted(
        {axis % rank for axis in axes} if axes or node.attributes.get("noop_with_empty_axes") else range(rank)
    )


def _sources(node: Node) -> list[int]:
    """For each axis of the output, the axis of the input that it comes from."""
    every = range(len(node.inputs[0].shape))
    return [axis for axis in every if len(node.output.shape) == len(every) or axis not in reduced_axes(node)]


def _channel_axis(node: Node, axes: Axes) -> int | None:
    sources, axis = _sources(node), axes[node.inputs[0]]
    return sources.index(axis) if axis in sources else None


def _lower(lowering: Lowering, node: Node) -> Pending:
    source, recipe, reduced = node.inputs[0], _RECIPES[node.op], reduced_axes(node)
    x = lowering.derived(source, recipe.first) if recipe.first else lowering.value(source)
    axis = lowering.axes[node.output]
    channel = [each for each in _sources(node)[axis : axis + 1] if each not in reduced]
    kept = [each for each in range(len(x.shape)) if each not in reduced + channel]
    rows, terms, channels = (math.prod(x.shape[each] for each in axes) for axes in (kept, reduced, channel))
    x = lowering.reshape(x.transpose(kept + reduced + channel), (1, rows, terms, channels))
    part = Part(Kernel(recipe.kind, Operand.of(x), window=Window((1, terms))))
    pending = lowering.result(node.output.shape, axis, [part], grid=(1, rows, 1, channels))
    return pending.affine(recipe.gain / (terms if recipe.averages else 1), 0.0)


_FITS = fits_sram(lambda node: 2 * node.inputs[0].size // node.output.size)
for _name in _RECIPES:
    if _name.startswith("Global"):
        register(Operator(_lower, [_FITS], channel_axis=lambda *_: 1, reads_axis=1), _name)
    else:
        register(Operator(_lower, [constant("axes"), _FITS], channel_axis=_channel_axis), _name)
