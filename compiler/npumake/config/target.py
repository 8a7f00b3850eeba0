"""A target: the figures of one NPU, from a YAML file."""

from dataclasses import dataclass
from pathlib import Path

from npumake.config.document import read_document
from npumake.config.schema import validate


@dataclass(frozen=True)
class Target:
    """`configs/schemas/target.schema.json` describes each field."""

    name: str
    cores: int
    clusters: int
    clock_mhz: float
    array_rows: int
    array_columns: int
    vector_lanes: int
    multi_function_unit: bool
    sram_bytes: int
    dram_gb_per_s: float
    dma_setup_cycles: int
    dma_burst_bytes: int
    sync_cycles: int
    max_kernel_taps: int
    max_stride: int
    max_reduction: int
    host_gmacs_per_s: float = 20
    host_gb_per_s: float = 8

    @property
    def dram_bytes_per_cycle(self) -> float:
        return self.dram_gb_per_s * 1000 / self.clock_mhz

    @property
    def max_tile_bytes(self) -> int:
        """What one tile's operands may take: half the SRAM, less a table, records and alignment."""
        return self.sram_bytes // 2 - 1536


def read_target(file: Path) -> Target:
    document = read_document(file)
    validate(document, "target")
    return Target(name=file.stem, **document.data)
