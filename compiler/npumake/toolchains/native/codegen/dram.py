"""Lays out DRAM: constants first, then activations, which share space when their lives do not overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from npumake.lowering.network.view import Buffer, View
from npumake.numerics import Array
from npumake.toolchains.native.codegen.residency import first_gap
from npumake.toolchains.native.codegen.tiles import aligned
from npumake.toolchains.native.isa.table import Region
from npumake.toolchains.native.program import Program


@dataclass(frozen=True)
class Layout:
    addresses: dict[Buffer, int]
    constants: bytes
    size: int

    def region(self, view: View) -> Region:
        bits = view.buffer.bits
        return Region(self.addresses[view.buffer] + view.offset * bits // 8, bits, view.shape, view.strides)


def lay_out_constants(*programs: Program) -> Layout:
    """Places the programs' constants in DRAM. Equal ones are stored once, and every scheme reads the same."""
    addresses, stored, size = dict[Buffer, int](), dict[bytes, int](), 0
    for buffer, values in _constants(programs).items():
        if (data := values.tobytes().ljust(aligned(buffer.nbytes), b"\0")) not in stored:
            stored[data], size = size, size + len(data)
        addresses[buffer] = stored[data]
    return Layout(addresses, b"".join(stored), size)


def room_for_constants(program: Program) -> Layout:
    """A layout that holds zeros, for code that is only timed."""
    buffers = _constants([program])
    *starts, size = accumulate((aligned(buffer.nbytes) for buffer in buffers), initial=0)
    return Layout(dict(zip(buffers, starts, strict=True)), bytes(size), size)


def _constants(programs: Sequence[Program]) -> dict[Buffer, Array]:
    views = [view for program in programs for each in program.primitives for view in each.operands.values()]
    views += [port.view for program in programs for port in program.outputs]
    return {view.buffer: view.buffer.data for view in views if view.buffer.data is not None}


def with_activations(constants: Layout, steps: Sequence[Sequence[Buffer]]) -> Layout:
    """Adds the activations to the layout. `steps` has the buffers that are in DRAM at each point in time."""
    last_use = {buffer: step for step, buffers in enumerate(steps) for buffer in buffers}
    addresses, size, live = dict(constants.addresses), constants.size, list[Buffer]()
    for step, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in addresses:
                live = [each for each in live if last_use[each] >= step]
                addresses[buffer] = first_gap(buffer.nbytes, constants.size, [(addresses[b], b.nbytes) for b in live])
                live.append(buffer)
                size = max(size, addresses[buffer] + buffer.nbytes)
    return Layout(addresses, constants.constants, size)
