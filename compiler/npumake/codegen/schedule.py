"""One primitive as loads, computations and stores, double-buffered in SRAM."""

import itertools
from collections.abc import Iterator

from npumake.codegen.dram import Layout
from npumake.codegen.tiles import ALIGNMENT, boxes, cut
from npumake.codegen.tiling import Tiling
from npumake.isa.table import OPCODES, Instruction, Region
from npumake.qir.layers import Kind
from npumake.qir.program import Primitive
from npumake.qir.view import View, dense_strides


def schedule(
    primitive: Primitive, tiling: Tiling, dram: Layout, sram_bytes: int, from_top: bool
) -> Iterator[Instruction]:
    """Neighbouring primitives fill SRAM from opposite ends, so that one's weights load while the other runs."""
    # Constants wait for no earlier store, so they go first.
    roles = sorted(tiling.slot_bytes, key=lambda role: (primitive.operands[role].buffer.data is None, role == "y"))
    slots = _slots(roles, tiling, sram_bytes, from_top)
    held: dict[str, View] = {}
    addresses: dict[str, int] = {}
    for box in boxes(primitive.operands["y"].shape, tiling.size, tiling.channels_outermost):
        tile = cut(primitive, box)
        for role in roles:
            view = tile.views[role].compact()
            if held.get(role) == view:
                continue
            held[role], addresses[role] = view, next(slots[role])
            if role != "y" and view.size:
                dense = Region(addresses[role], view.buffer.bits, view.shape, dense_strides(view.shape))
                yield Instruction(OPCODES["LOAD"], {"x": dram.region(view), "y": dense})
        result = "x" if primitive.kind == Kind.COPY else "y"
        if primitive.kind != Kind.COPY:
            yield tile.instruction(addresses)
        yield Instruction(
            OPCODES["STORE"],
            {"x": tile.in_sram(result, addresses[result]), "y": dram.region(tile.views["y"])},
        )


def _slots(roles: list[str], tiling: Tiling, sram_bytes: int, from_top: bool) -> dict[str, Iterator[int]]:
    """The addresses that each operand's tiles take in turn."""
    addresses: dict[str, list[int]] = {role: [] for role in roles}
    top, used = sram_bytes // ALIGNMENT * ALIGNMENT, 0
    for copy in range(2):
        for role in (role for role in roles if copy < tiling.copies[role]):
            size = tiling.slot_bytes[role]
            addresses[role].append(top - used - size if from_top else used)
            used += size
    return {role: itertools.cycle(each) for role, each in addresses.items()}
