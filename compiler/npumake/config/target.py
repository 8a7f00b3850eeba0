"""A target: one chip, from a YAML file. Its toolchain decides which figures the file has."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from npumake.config.document import read_document
from npumake.config.schema import validate
from npumake.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Target:
    """What every target has. `configs/schemas/target.schema.json` describes each field."""

    name: str
    toolchain: str = "native"
    host_gmacs_per_s: float = 20
    host_gb_per_s: float = 8
    npu_start_us: float = 1
    is_this_machine: ClassVar[bool] = False
    """Whether the machine that builds is such a target itself, so that time and memory can be measured."""


@dataclass(frozen=True, kw_only=True)
class NativeTarget(Target):
    """A machine model for npumake's own instruction set and simulator."""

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
    dram_efficiency: float = 1
    fetch_bytes_per_cycle: float = 0
    """Here and in the three rates that follow, 0 means that the work takes no time."""
    table_values_per_cycle: float = 0
    addend_bytes_per_cycle: float = 0
    unpacked_weights_per_cycle: float = 0

    @classmethod
    def of(cls, target: Target) -> "NativeTarget":
        """For work that only the native toolchain can do."""
        if not isinstance(target, cls):
            raise ConfigError(f"{target.name}: has no machine model\n  choose a target of the native toolchain")
        return target

    @property
    def peak_dram_bytes_per_cycle(self) -> float:
        return self.dram_gb_per_s * 1000 / self.clock_mhz

    @property
    def dram_bytes_per_cycle(self) -> float:
        """The bandwidth that transfers get, after DRAM's refreshes, row changes and turns of the bus."""
        return self.peak_dram_bytes_per_cycle * self.dram_efficiency

    @property
    def max_tile_bytes(self) -> int:
        """What one tile's operands may take: half the SRAM, less a table, records and alignment."""
        return self.sram_bytes // 2 - 1536


@dataclass(frozen=True, kw_only=True)
class DeviceTarget(Target):
    """A real chip, for which a vendor's toolchain compiles."""

    timeout_s: float = 1800

    @classmethod
    def of(cls, target: Target) -> Self:
        assert isinstance(target, cls), "a toolchain is asked only about its own targets"
        return target


@dataclass(frozen=True, kw_only=True)
class CpuTarget(DeviceTarget):
    """Any CPU, through onnxruntime."""

    threads: int = 1
    is_this_machine = True


@dataclass(frozen=True, kw_only=True)
class QnnTarget(DeviceTarget):
    """A Qualcomm Hexagon tensor processor."""

    soc_model: int
    htp_arch: int


@dataclass(frozen=True, kw_only=True)
class EthosTarget(DeviceTarget):
    """An Arm Ethos-U, in one of the systems that Vela's own configuration describes."""

    accelerator: str
    system_config: str
    memory_mode: str
    arena_cache_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class RknnTarget(DeviceTarget):
    """A Rockchip NPU."""

    platform: str


_KINDS: dict[str, type[Target]] = {
    "native": NativeTarget,
    "cpu": CpuTarget,
    "qnn": QnnTarget,
    "ethos": EthosTarget,
    "rknn": RknnTarget,
}


def target_from(fields: Mapping[str, Any]) -> Target:
    return _KINDS[fields.get("toolchain", Target.toolchain)](**fields)


def _toolchain_meant(given: Mapping[str, Any]) -> str | None:
    """The toolchain that knows most of a file's keys, if that is not the default one."""
    best = max(_KINDS, key=lambda name: sum(each.name in given for each in dataclasses.fields(_KINDS[name])))
    return None if best == Target.toolchain else best


def read_target(file: Path) -> Target:
    document = read_document(file)
    validate(document, "target")
    if "toolchain" not in document.data and (meant := _toolchain_meant(document.data)):
        raise ConfigError(document.problem((), 'the key "toolchain" is missing', f"add  toolchain: {meant}"))
    validate(document, f"target_{document.data.get('toolchain', Target.toolchain)}")
    return target_from({"name": file.stem, **document.data})
