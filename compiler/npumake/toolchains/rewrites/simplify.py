"""Applies the rewrites in turn. A node that one removes leaves `sources`, and counts with its neighbours."""

from collections.abc import Callable, Sequence

from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rewrites.blocks import merge_block_slices
from npumake.toolchains.rewrites.pads import fold_pads
from npumake.toolchains.rewrites.selections import merge_selections
from npumake.toolchains.rewrites.transposes import merge_transposes

Rewrite = Callable[[PerTensorGraph], PerTensorGraph]
REWRITES: tuple[Rewrite, ...] = (merge_transposes, merge_selections, merge_block_slices, fold_pads)


def simplified(body: PerTensorGraph, rewrites: Sequence[Rewrite] = REWRITES) -> PerTensorGraph:
    """A graph that gives the same integers from the same inputs, in forms that vendors' compilers take better."""
    for rewrite in rewrites:
        body = rewrite(body)
    return body
