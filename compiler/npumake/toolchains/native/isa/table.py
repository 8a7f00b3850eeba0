"""The instruction set. The codec, the disassembler and the ISA page all come from this table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from npumake.numerics import Array, Window, integer_type


class Engine(IntEnum):
    """One of a core's engines. Each runs its own instructions in order, and in parallel with the others."""

    LOAD = 0
    COMPUTE = 1
    STORE = 2


ENGINES = len(Engine)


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
        return _footprint(self[1:])[0]

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte, and the one after the last."""
        _, start, end = _footprint(self[1:])
        return self.address + start, self.address + end

    @property
    def is_solid(self) -> bool:
        """Whether it fills its extent."""
        nbytes, start, end = _footprint(self[1:])
        return nbytes == end - start

    def of(self, memory: Array) -> Array:
        """The region's elements, given the memory's bytes."""
        strides = [stride * self.bits // 8 for stride in self.strides]
        return np.ndarray(self.shape, integer_type(self.bits), memory, self.address, strides)


@lru_cache(4096)
def _footprint(layout: tuple[int, tuple[int, ...], tuple[int, ...]]) -> tuple[int, int, int]:
    """The bytes and the extent of a region at address 0. A program has many regions, but few layouts."""
    bits, shape, strides = layout
    item, axes = int(bits) // 8, [(int(size), int(stride)) for size, stride in zip(shape, strides, strict=True)]
    nbytes = math.prod(size for size, stride in axes if stride) * int(bits) // 8
    if 0 in shape:
        return nbytes, 0, 0
    reaches = [(size - 1) * stride * item for size, stride in axes]
    return nbytes, sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + item


class Wait(NamedTuple):
    """`engine` stalls until the queue `on` has finished its first `retired` instructions, not counting waits."""

    engine: Engine
    on: int
    retired: int


def queue_of(core: int, engine: Engine) -> int:
    """The number of the instruction queue of one engine of one core."""
    return core * ENGINES + engine


def queue_name(queue: int) -> str:
    core, engine = divmod(queue, ENGINES)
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
        return role == self._dram_role

    @cached_property
    def _dram_role(self) -> str | None:
        return "x" if self.engine == Engine.LOAD else "y" if self.engine == Engine.STORE else None


_ONE_PIXEL = Window()


@dataclass(frozen=True)
class Instruction:
    opcode: Opcode
    regions: Mapping[str, Region] = field(default_factory=dict)
    window: Window = _ONE_PIXEL
    wait: Wait | None = None
    core: int = 0

    @property
    def queue(self) -> int:
        return queue_of(self.core, self.engine)

    @property
    def engine(self) -> Engine:
        return self.wait.engine if self.wait else self.opcode.engine or Engine.LOAD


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
