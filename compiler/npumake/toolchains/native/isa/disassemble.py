"""Instructions as text."""

import json
from collections.abc import Iterator

from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.table import Instruction, Region, queue_name


def disassemble(binary: Binary) -> Iterator[str]:
    labels = dict(binary.labels)
    for index, instruction in enumerate(decode(binary.code)):
        if index in labels:
            yield f"; {json.dumps(labels[index], ensure_ascii=False)}"
        yield f"{index:6}  core {instruction.core}  {as_text(instruction)}"


def as_text(instruction: Instruction) -> str:
    opcode, window = instruction.opcode, instruction.window
    if wait := instruction.wait:
        return f"{opcode.name:9} {wait.engine.name} until {queue_name(wait.on)} has retired {wait.retired}"
    fields = [f"{role}={_region(region, opcode.in_dram(role))}" for role, region in instruction.regions.items()]
    if opcode.windowed:
        fields += [f"{name}={height}x{width}" for name, (height, width) in vars(window).items()]
    return f"{opcode.name:9} {' '.join(fields)}"


def _region(region: Region, in_dram: bool) -> str:
    shape, strides = (",".join(map(str, numbers)) for numbers in (region.shape, region.strides))
    return f"{'dram' if in_dram else 'sram'}@{region.address:#x}:i{region.bits}[{shape}]/[{strides}]"
