"""Instructions to bytes, and back."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from npumake.errors import NpumakeError
from npumake.numerics import Window
from npumake.toolchains.native.isa.table import (
    CORE,
    MAX_CORES,
    OPCODES,
    OPTIONAL,
    Engine,
    Instruction,
    Opcode,
    Region,
    Wait,
)

OPCODE = struct.Struct("<B")
REGION = struct.Struct("<QB4I4i")
WINDOW = struct.Struct("<2I2H2H2I")
WAIT = struct.Struct("<BBI")

_ABSENT = Region(0, 0, (0, 0, 0, 0), (0, 0, 0, 0))
_BY_NUMBER = {opcode.number: opcode for opcode in OPCODES.values()}


def encoded_bytes(opcode: Opcode) -> int:
    """The length of an instruction. An absent operand keeps its field."""
    if opcode is CORE:
        return 2 * OPCODE.size
    fields = REGION.size * len(opcode.regions) + WINDOW.size * opcode.windowed
    return OPCODE.size + (WAIT.size if opcode.engine is None else fields)


def encode(instructions: Iterable[Instruction]) -> bytes:
    code, core = bytearray(), 0
    for instruction in instructions:
        if instruction.core != core:
            code += bytes([CORE.number, core := instruction.core])
        code += b"".join(_fields(instruction))
    return bytes(code)


def _fields(instruction: Instruction) -> Iterator[bytes]:
    opcode, window = instruction.opcode, instruction.window
    yield OPCODE.pack(opcode.number)
    if instruction.wait:
        yield WAIT.pack(*instruction.wait)
    for role in opcode.regions:
        region = instruction.regions.get(role, _ABSENT)
        yield REGION.pack(region.address, region.bits, *region.shape, *region.strides)
    if opcode.windowed:
        yield WINDOW.pack(*window.kernel, *window.stride, *window.dilation, *window.pad)


def decode(code: bytes) -> list[Instruction]:
    position = core = 0

    def take(layout: struct.Struct) -> tuple[Any, ...]:
        nonlocal position
        position += layout.size
        return layout.unpack_from(code, position - layout.size)

    instructions: list[Instruction] = []
    try:
        while position < len(code):
            if (number := take(OPCODE)[0]) == CORE.number:
                core = range(MAX_CORES)[take(OPCODE)[0]]
                continue
            opcode = _BY_NUMBER[number]
            if opcode.engine is None:
                engine, on, retired = take(WAIT)
                instructions.append(Instruction(opcode, wait=Wait(Engine(engine), on, retired), core=core))
                continue
            regions = {role: _region(take(REGION), role) for role in opcode.regions}
            fields = take(WINDOW) if opcode.windowed else ()
            window = Window(*zip(fields[::2], fields[1::2], strict=True))
            instructions.append(
                Instruction(opcode, {role: r for role, r in regions.items() if r.bits}, window, None, core)
            )
    except (LookupError, ValueError, struct.error) as error:
        raise NpumakeError(f"instruction {len(instructions)} cannot be decoded\n  build the package again") from error
    return instructions


def _region(fields: tuple[int, ...], role: str) -> Region:
    address, bits, *sizes = fields
    if bits not in (8, 16) and (bits or role not in OPTIONAL):
        raise ValueError(role)
    return Region(address, bits, tuple(sizes[:4]), tuple(sizes[4:]))
