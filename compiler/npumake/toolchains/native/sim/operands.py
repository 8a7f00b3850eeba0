"""The shapes that an instruction's operands must have. The compiled inner loops check no bounds, and trust these."""

import math
from collections.abc import Iterator

from npumake.numerics import RESCALE, TABLE_FRACTION_BITS
from npumake.toolchains.native.isa.table import Instruction

TABLE_POINTS = (1 << 16 - TABLE_FRACTION_BITS) + 1
MAX_ELEMENTS = 1 << 28
"""A stride of 0 lets a few bytes stand for any number of elements, which scratch memory must then hold."""


def misfits(instruction: Instruction) -> Iterator[str]:
    """The roles whose operands would take a loop out of bounds."""
    regions = instruction.regions
    empty = {"x"} if instruction.opcode.windowed else set()  # Its windows may all lie in the padding.
    yield from (
        role for role, each in regions.items() if not (role not in empty) <= math.prod(each.shape) <= MAX_ELEMENTS
    )
    if "rescale" not in regions:
        return
    name, x, y, kernel = instruction.opcode.name, regions["x"].shape, regions["y"].shape, instruction.window.kernel
    wanted = {
        "rescale": (1, y[3], 1 + ("table" in regions), RESCALE.itemsize),
        "align": (1, x[3], 1, RESCALE.itemsize),
    }
    if instruction.opcode.windowed:
        wanted["x"] = (y[0], x[1], x[2], x[3] if name.startswith("CONV") else y[3])
        depth = (x[3] + 1) // 2 if name.startswith("CONV4") else x[3]
        wanted["w"] = (y[3], *kernel, depth) if name.startswith("CONV") else (1, *kernel, y[3])
        wanted["w_scale"] = (y[3], 1, 1, regions["w_scale"].shape[3] if "w_scale" in regions else 0)
        if math.prod(regions["x_zero"].shape) != x[3]:
            yield "x_zero"
        if math.prod((*kernel, x[3])) > MAX_ELEMENTS:
            yield "window"
    yield from (role for role, shape in wanted.items() if role in regions and regions[role].shape != shape)
    yield from (role for role in ("rescale", "align", "w_scale") if role in regions and regions[role].bits != 8)
    if "table" in regions and math.prod(regions["table"].shape) != TABLE_POINTS:
        yield "table"
