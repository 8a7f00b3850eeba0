"""4-bit weights to bytes."""

import numpy as np

from npumake.addresses import array_at
from npumake.toolchains.native.sim.kernels.lanes import compiled
from npumake.toolchains.native.sim.kernels.layout import PackedOperand, ThreadShare


@compiled
def unpack(packed: PackedOperand, scales: PackedOperand, weights: PackedOperand, outputs: ThreadShare) -> None:
    """All are dense. `packed` and `weights` are [1, output, tap, input], and `scales` is [1, output, 1, group]."""
    depth, taps = weights.depth, weights.width
    run = -(-depth // scales.depth)
    for row in range(outputs.first_pixel * taps, outputs.end_pixel * taps):
        source = array_at(packed.address + row * packed.depth, packed.depth, np.int8)
        target = array_at(weights.address + row * depth, depth, np.int8)
        for pair in range(depth // 2):
            target[2 * pair], target[2 * pair + 1] = np.int8(source[pair] << 4) >> 4, source[pair] >> 4
        if depth % 2:
            target[depth - 1] = np.int8(source[depth // 2] << 4) >> 4
        factors = array_at(scales.address + row // taps * scales.depth, scales.depth, np.int8)
        for group in range(scales.depth):
            part, scale = target[group * run : (group + 1) * run], factors[group]
            for term in range(len(part)):
                part[term] *= scale
