"""Which earlier instructions of other engines each instruction must follow, from the bytes that they touch."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from npumake.isa.binary import Binary
from npumake.isa.table import Engine, Instruction, Region
from npumake.numerics import Array

HOST = -1


class IllegalAccessError(Exception):
    """An access that no synchronization could make right."""


class Ordering:
    """Vector clocks: what each engine knows, through its waits, of how far the others have come."""

    def __init__(self) -> None:
        self.known = {engine: [0] * len(Engine) for engine in Engine}
        self._at_retirement = {engine: [[0] * len(Engine)] for engine in Engine}

    def issued(self, engine: Engine) -> int:
        return self.known[engine][engine]

    def issue(self, engine: Engine) -> None:
        self.known[engine][engine] += 1
        self._at_retirement[engine].append(list(self.known[engine]))

    def wait(self, engine: Engine, on: Engine, retired: int) -> None:
        self.known[engine] = list(map(max, self.known[engine], self._at_retirement[on][retired]))

    def implies(self, engine: Engine, retired: int) -> int:
        """How many instructions in all are known to be over once `engine` has retired so many."""
        return sum(self._at_retirement[engine][retired])


class _Shadow:
    """For each cell of one memory and each engine: its last write and last read, as counts of its instructions."""

    def __init__(self, name: str, cells: int) -> None:
        self.name = name
        self.writes: dict[int, Array] = defaultdict(lambda: np.zeros(cells, np.int32))
        self.reads: dict[int, Array] = defaultdict(lambda: np.zeros(cells, np.int32))

    def cells(self, marks: Array, region: Region) -> Iterator[Array]:
        raise NotImplementedError

    def is_written(self, region: Region) -> bool:
        by_writer = [list(self.cells(marks, region)) for marks in self.writes.values()]
        lanes = zip(*by_writer, strict=True)
        return bool(by_writer) and all(
            any(part.all() for part in lane) or np.maximum.reduce(lane).all() for lane in lanes
        )

    def touch(self, region: Region, engine: int, count: int, writing: bool, needs: list[int]) -> None:
        """Records an access, and raises `needs` to cover the other engines' accesses that conflict with it."""
        if not writing and not self.is_written(region):
            raise IllegalAccessError(f"reads {self.name} that nothing has written, from {region.extent[0]:#x}")
        for other, marks in (*self.writes.items(), *(self.reads.items() if writing else ())):
            if other not in (engine, HOST):
                needs[other] = max(needs[other], *(int(part.max()) for part in self.cells(marks, region)))
        for part in self.cells((self.writes if writing else self.reads)[engine], region):
            part[...] = count


class _SramShadow(_Shadow):
    """Tiles are dense, so a cell is the stretch between two addresses at which some tile starts or ends."""

    def __init__(self, regions: Sequence[Region]) -> None:
        edges = sorted({edge for region in regions for edge in region.extent})
        self._cell = {edge: index for index, edge in enumerate(edges)}
        super().__init__("SRAM", len(edges))

    def cells(self, marks: Array, region: Region) -> Iterator[Array]:
        start, end = region.extent
        yield marks[self._cell[start] : self._cell[end]]


class _DramShadow(_Shadow):
    """A cell is a byte past the constants."""

    def __init__(self, start: int, end: int) -> None:
        self._start = start
        super().__init__("DRAM", end - start)

    def cells(self, marks: Array, region: Region) -> Iterator[Array]:
        item = region.bits // 8
        strides = [stride * item * marks.itemsize for stride in region.strides]
        for byte in range(item):
            offset = (region.address - self._start + byte) * marks.itemsize
            yield np.ndarray(region.shape, marks.dtype, marks, offset, strides)


class Memories:
    def __init__(self, binary: Binary, instructions: Sequence[Instruction], sram_bytes: int) -> None:
        self._binary, self._sram_bytes = binary, sram_bytes
        self._dram = _DramShadow(len(binary.constants), binary.dram_bytes)
        self._sram = _SramShadow(
            [region for each in instructions for role, region in each.regions.items() if not each.opcode.in_dram(role)]
        )
        for port in binary.inputs:
            self._access(port.region, True, HOST, 1, True, [0] * len(Engine))

    def access(self, instruction: Instruction, count: int) -> list[int]:
        """Records the `count`th instruction of its engine. Returns how many each engine must retire first."""
        needs = [0] * len(Engine)
        for role, region in instruction.regions.items():
            self._access(region, instruction.opcode.in_dram(role), instruction.engine, count, role == "y", needs)
        return needs

    def read_outputs(self) -> None:
        for port in self._binary.outputs:
            self._access(port.region, True, HOST, 1, False, [0] * len(Engine))

    def _access(self, region: Region, in_dram: bool, engine: int, count: int, writing: bool, needs: list[int]) -> None:
        start, end = region.extent
        shadow, size = (self._dram, self._binary.dram_bytes) if in_dram else (self._sram, self._sram_bytes)
        if start < 0 or end > size:
            raise IllegalAccessError(f"reaches {shadow.name} {start:#x} to {end:#x}, of {size:#x} bytes")
        if in_dram and start < len(self._binary.constants):
            if writing or end > len(self._binary.constants):
                raise IllegalAccessError(f"writes the constants, or reads past their end, from {start:#x}")
        elif writing and not in_dram and end - start != math.prod(region.shape) * region.bits // 8:
            raise IllegalAccessError(f"writes a tile with gaps to SRAM, from {start:#x}")
        elif end > start:
            shadow.touch(region, engine, count, writing, needs)
