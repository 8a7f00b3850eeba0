"""Runs Vela, and reads its result."""

import csv
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from npumake.config.target import EthosTarget
from npumake.errors import NpumakeError
from npumake.toolchains.device import VendorEstimate
from npumake.toolchains.ethos.systems import CONFIGURATION, check_system
from npumake.toolchains.process import LINES_SHOWN, run_tool
from npumake.toolchains.qdq.deployed import scratch_folder

PORTABLE, COMPILED = "model.tflite", "model_vela.tflite"
COMMAND = (sys.executable, "-m", "ethosu.vela")
_REFUSAL = re.compile(r"Warning \(supported operators\) operator: (\w+), ofm: '(.*)'\n((?:.+\n)*)")


@dataclass(frozen=True)
class VelaResult:
    file: bytes
    estimate: VendorEstimate
    refusals: Mapping[str, str]
    """By the tensor that an operator writes: why Vela left it to the CPU."""


def command_for(target: EthosTarget) -> list[str]:
    """The command that compiles the file `PORTABLE` of the working folder, and writes the results beside it."""
    options = {
        "accelerator-config": target.accelerator,
        "config": CONFIGURATION,
        "system-config": target.system_config,
        "memory-mode": target.memory_mode,
        "arena-cache-size": target.arena_cache_bytes,
        "output-dir": ".",
    }
    return [*COMMAND, PORTABLE, *(f"--{name}={value}" for name, value in options.items() if value is not None)]


def compiled(model: bytes, target: EthosTarget) -> VelaResult:
    check_system(target)
    with scratch_folder() as folder:
        (folder / PORTABLE).write_bytes(model)
        log = run_tool("Vela", command_for(target), folder, target)
        summaries = list(folder.glob("*_summary_*.csv"))
        if not (summaries and (folder / COMPILED).exists()):
            said = "".join(f"\n  | {line}" for line in log.strip().splitlines()[-LINES_SHOWN:])
            raise NpumakeError(f"{target.name}: Vela ended without a result{said}\n  check it:  npumake doctor")
        (summary,) = csv.DictReader(summaries[0].read_text().splitlines())
        return VelaResult((folder / COMPILED).read_bytes(), _estimate(summary), _refusals(log))


def _estimate(summary: Mapping[str, str]) -> VendorEstimate:
    return VendorEstimate(
        cycles=round(float(summary["cycles_total"])),
        latency_ms=float(summary["inference_time"]) * 1000,
        sram_bytes=round(float(summary["sram_memory_used"]) * 1024),
        dram_traffic_bytes=round(float(summary["dram_total_bytes"]) + float(summary["off_chip_flash_total_bytes"])),
    )


def _refusals(log: str) -> dict[str, str]:
    return {
        tensor: f"{operator}: {' '.join(said.replace('Reason:', '').split()) or 'not supported'}"
        for operator, tensor, said in _REFUSAL.findall(log)
    }
