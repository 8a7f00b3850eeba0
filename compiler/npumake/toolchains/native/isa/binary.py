"""A compiled body: all that the machine and its driver need."""

from dataclasses import dataclass

from npumake.numerics import Array
from npumake.toolchains.native.isa.table import Region


@dataclass(frozen=True)
class Port:
    """Where the host writes an input or reads an output. Its scale and zero point broadcast to its shape."""

    name: str
    region: Region
    scale: Array
    zero_point: Array

    @property
    def bits(self) -> int:
        return self.region.bits


@dataclass(frozen=True)
class Binary:
    code: bytes
    constants: bytes
    """The first bytes of DRAM, which are never written."""
    dram_bytes: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    labels: tuple[tuple[int, str], ...]
    """The index of each instruction that serves another source node than the one before it, with that node's name."""
