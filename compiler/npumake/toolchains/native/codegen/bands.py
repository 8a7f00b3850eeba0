"""Runs a chain of layers band by band where its tensors are too large for SRAM, so that a band's rows stay there.

Each layer is ahead of those that read it by the rows that their windows reach, so nothing is computed twice. Those rows
pass to the next band through DRAM, and each band loads the weights again.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from npumake.config.target import NativeTarget
from npumake.lowering.network.view import Buffer, View
from npumake.toolchains.native.codegen.splitting import CorePart
from npumake.toolchains.native.codegen.tiles import cut, extent, tile_bytes
from npumake.toolchains.native.program import Primitive

CROWDED = 0.85
"""Tensors that take this share of SRAM together will not all stay in it."""
BAND_SHARE = 0.5
"""Of SRAM, for a band's rows."""
MAX_BANDS = 32


def fused(primitives: Sequence[Primitive], target: NativeTarget) -> Iterator[list[CorePart]]:
    """Yields a plan that runs chains of layers band by band, if the program has a chain for which that pays."""
    crowding = [size / target.sram_bytes for size in _alive_bytes(primitives)]
    bands = [min(math.ceil(share / BAND_SHARE), MAX_BANDS) if share > CROWDED else 1 for share in crowding]
    parts: list[CorePart] = []
    for pays, group in groupby(enumerate(primitives), lambda each: _pays(each[1], bands[each[0]])):
        numbers, chain = zip(*group, strict=True)
        if pays and len(chain) > 1:
            banded = _in_bands(chain, max(bands[number] for number in numbers))
            parts += [
                CorePart(each, 0, len(parts) + n, band=len(parts) + 1 + band) for n, (band, each) in enumerate(banded)
            ]
        else:
            parts += [CorePart(each, 0, step) for step, each in enumerate(chain, len(parts))]
    if any(part.band for part in parts):
        yield parts


def _pays(primitive: Primitive, bands: int) -> bool:
    """Whether loading a chain's weights again for each band moves fewer bytes than its activations would."""
    sizes = [(view.buffer.data is None, tile_bytes(view)) for view in primitive.operands.values()]
    return bands > 1 and sum(size if varies else -size * (bands - 1) for varies, size in sizes) > 0


def _alive_bytes(primitives: Sequence[Primitive]) -> list[int]:
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for number, primitive in enumerate(primitives):
        for view in primitive.operands.values():
            uses[view.buffer].append(number)
    alive = [0] * len(primitives)
    for buffer, numbers in uses.items():
        for number in range(numbers[0], numbers[-1] + 1) if buffer.data is None else ():
            alive[number] += buffer.nbytes
    return alive


def _in_bands(chain: Sequence[Primitive], count: int) -> Iterator[tuple[int, Primitive]]:
    done = [0] * len(chain)
    for band in range(count):
        needed: dict[Buffer, int] = {}
        """How far into each buffer this band's later layers read."""
        parts = []
        for number, primitive in reversed([*enumerate(chain)]):
            y = primitive.operands["y"]
            axis = next((axis for axis in range(3) if y.shape[axis] > 1), 2)
            share = math.ceil(y.shape[axis] * (band + 1) / count)
            stop = max(share, _rows_below(y, axis, needed.get(y.buffer, 0)))
            if stop > done[number]:
                box = (range(done[number], stop) if n == axis else range(size) for n, size in enumerate(y.shape))
                parts.append(part := cut(primitive, tuple(box)))
                done[number] = stop
                for view in (view for role, view in part.operands.items() if role != "y"):
                    needed[view.buffer] = max(needed.get(view.buffer, 0), extent(view)[1])
        yield from ((band, part) for part in reversed(parts))


def _rows_below(y: View, axis: int, offset: int) -> int:
    """How many of its first rows hold all of `y` that lies below `offset` in its buffer."""
    start = extent(y)[0]
    if y.strides[axis] <= 0:
        return y.shape[axis] if start < offset else 0
    return bisect_left(range(y.shape[axis]), offset, key=lambda row: start + row * y.strides[axis])
