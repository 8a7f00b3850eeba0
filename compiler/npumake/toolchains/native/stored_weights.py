"""Where a node's integer weights lie among a binary's constants, so that a package need not hold them twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npumake import numerics
from npumake.lowering.network.layers import Kernel, Kind
from npumake.numerics import Array
from npumake.toolchains.native.isa.table import Region


@dataclass(frozen=True)
class Block:
    """The weights of one layer, which may be only some of its node's."""

    region: Region
    bits: int
    depthwise: bool
    outputs: list[int]
    """Start, stop and step."""
    taps: list[list[int]] | None
    """Its rows and columns, if it has only some."""


def block_of(kernel: Kernel, region: Region, bits: int) -> Block:
    assert kernel.filters is not None
    outputs, taps = kernel.filters.outputs.indices(len(kernel.filters.whole)), kernel.filters.taps
    return Block(region, bits, kernel.kind == Kind.DEPTHWISE, [*outputs], taps and [*taps])


def read_weights(blocks: Sequence[Block], shape: Sequence[int], constants: bytes) -> Array:
    """A node's integers, whose `shape` is [output, height, width, input of its group]."""
    whole = np.zeros(shape, numerics.integer_type(blocks[0].bits))
    for block in blocks:
        stored = block.region.of(np.frombuffer(constants, np.uint8))
        stored = numerics.unpack(stored, shape[3]) if block.bits == 4 else stored
        rows, columns = block.taps or [list(range(size)) for size in shape[1:3]]
        if rows and columns:
            place = np.ix_(range(*block.outputs), rows, columns)
            whole[place] = stored.transpose(3, 1, 2, 0) if block.depthwise else stored
    return whole
