"""The instruction set. The codec, the disassembler and the ISA page all come from this table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npumake.numerics import Array, Window, integer_type


class Engine(IntEnum):
    """One of a core's engines. Each runs its own instructions in order, and in parallel with the others."""

    LOAD = 0
    COMPUTE = 1
    STORE = 2


class Region(NamedTuple):
    """Signed integers in memory. The address counts bytes, and the strides elements."""

    address: int
    bits: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of_fields(cls, address: int, bits: int, shape: Sequence[int], strides: Sequence[int]) -> "Region":
        return cls(address, bits, tuple(shape), tuple(strides))

    @property
    def nbytes(self) -> int:
        """The bytes of the region's elements, counting each once."""
        return math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride) * self.bits // 8

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte, and the one after the last."""
        item = self.bits // 8
        reaches = [(size - 1) * stride * item for size, stride in zip(self.shape, self.strides, strict=True)]
        if 0 in self.shape:
            return self.address, self.address
        return self.address + sum(min(r, 0) for r in reaches), self.address + sum(max(r, 0) for r in reaches) + item

    def of(self, memory: Array) -> Array:
        """The region's elements, given the memory's bytes."""
        strides = [stride * self.bits // 8 for stride in self.strides]
        return np.ndarray(self.shape, integer_type(self.bits), memory, self.address, strides)


class Wait(NamedTuple):
    """`engine` stalls until the queue `on` has finished its first `retired` instructions, not counting waits."""

    engine: Engine
    on: int
    retired: int


def queue_of(core: int, engine: Engine) -> int:
    """The number of the instruction queue of one engine of one core."""
    return core * len(Engine) + engine


def queue_name(queue: int) -> str:
    core, engine = divmod(queue, len(Engine))
    return f"{Engine(engine).name} of core {core}"


@dataclass(frozen=True)
class Opcode:
    number: int
    name: str
    engine: Engine | None
    regions: tuple[str, ...]
    """Its operands' roles, in the order encoded. It writes y, and reads the others."""
    windowed: bool
    summary: str

    def in_dram(self, role: str) -> bool:
        return (self.engine, role) in ((Engine.LOAD, "x"), (Engine.STORE, "y"))


@dataclass(frozen=True)
class Instruction:
    opcode: Opcode
    regions: Mapping[str, Region] = field(default_factory=dict)
    window: Window = field(default_factory=Window)
    wait: Wait | None = None
    core: int = 0

    @property
    def queue(self) -> int:
        return queue_of(self.core, self.engine)

    @property
    def engine(self) -> Engine:
        return self.wait.engine if self.wait else Engine(self.opcode.engine or 0)


MAX_CORES = 64
CORE = Opcode(0x04, "CORE", None, (), False, "A prefix: the instructions from here on are this core's. At first, 0's.")
OPTIONAL = ("addend", "mask", "table")
_UNARY = ("x", "x_zero", "addend", "rescale", "table", "y")
_WEIGHTED = ("w", *_UNARY)
_BINARY = ("w", "w_zero", *_UNARY)
_NORM = ("align", "epsilon", *_UNARY)
_COMPUTE = Engine.COMPUTE

OPCODES = {
    opcode.name: opcode
    for opcode in (
        Opcode(
            0x01,
            "WAIT",
            None,
            (),
            False,
            "Stalls one engine until another, of any core, has retired a count of instructions.",
        ),
        Opcode(0x02, "LOAD", Engine.LOAD, ("x", "y"), False, "Copies x in DRAM to y in SRAM."),
        Opcode(0x03, "STORE", Engine.STORE, ("x", "y"), False, "Copies x in SRAM to y in DRAM."),
        Opcode(0x10, "CONV", _COMPUTE, _WEIGHTED, True, "Sums x·w over the window and the input channels."),
        Opcode(0x11, "DEPTHWISE", _COMPUTE, _WEIGHTED, True, "Sums x·w over the window, in each channel."),
        Opcode(0x12, "MATMUL", _COMPUTE, _BINARY, False, "Sums x·w over the last axis of both."),
        Opcode(0x13, "CONV4", _COMPUTE, _WEIGHTED, True, "CONV, with two 4-bit weights in each byte of w."),
        Opcode(
            0x14,
            "CONV4G",
            _COMPUTE,
            ("w_scale", *_WEIGHTED),
            True,
            "CONV4, with each weight times its group's w_scale.",
        ),
        Opcode(0x20, "MAXPOOL", _COMPUTE, _UNARY, True, "The largest x in the window."),
        Opcode(0x21, "MEANPOOL", _COMPUTE, _UNARY, True, "256 times the mean of x in the window, padding apart."),
        Opcode(0x22, "SUMPOOL", _COMPUTE, _UNARY, True, "The sum of x in the window."),
        Opcode(0x30, "RESCALE", _COMPUTE, _UNARY, False, "x itself: only the output stage does work."),
        Opcode(0x31, "MULTIPLY", _COMPUTE, _BINARY, False, "x·w, element by element."),
        Opcode(0x32, "MAXIMUM", _COMPUTE, _BINARY, False, "The larger of x and w."),
        Opcode(0x33, "MINIMUM", _COMPUTE, _BINARY, False, "The smaller of x and w."),
        Opcode(0x34, "MOVE", _COMPUTE, ("x", "y"), False, "Copies x to y, within SRAM."),
        Opcode(0x40, "SOFTMAX", _COMPUTE, ("align", "mask", *_UNARY), False, "The softmax of each pixel's channels."),
        Opcode(
            0x41, "LAYERNORM", _COMPUTE, _NORM, False, "Each pixel's channels less their mean, over their deviation."
        ),
        Opcode(0x42, "RMSNORM", _COMPUTE, _NORM, False, "Each pixel's channels over their root mean square."),
    )
}
