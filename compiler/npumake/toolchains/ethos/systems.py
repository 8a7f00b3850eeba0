"""Checks a target's names against the configuration that Vela ships."""

import re
from collections.abc import Sequence
from configparser import ConfigParser
from importlib import metadata

from npumake.config.target import EthosTarget
from npumake.errors import ConfigError

CONFIGURATION = "Arm/vela.ini"
ACCELERATORS = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
"""By generation: the multiply-accumulates in one cycle that it is made with."""


def accelerator_of(target: EthosTarget) -> tuple[str, int]:
    """The NPU's generation and size."""
    known = {f"ethos-{name}-{macs}": (name, macs) for name, sizes in ACCELERATORS.items() for macs in sizes}
    _require(target, {"accelerator": list(known)})
    return known[target.accelerator]


def check_system(target: EthosTarget) -> None:
    generation, _ = accelerator_of(target)
    file = metadata.distribution("ethos-u-vela").locate_file(f"ethosu/config_files/{CONFIGURATION}")
    configuration = ConfigParser()
    configuration.read_string(file.read_text())

    def named(pattern: str) -> list[str]:
        return [found[1] for section in configuration.sections() if (found := re.fullmatch(pattern, section))]

    systems = named(rf"System_Config\.(Ethos_{generation.upper()}_.*)")
    # Feature maps can lie outside the SRAM only in a memory that the NPU can write, and flash is none.
    has_flash = configuration.get(f"System_Config.{target.system_config}", "axi1_port", fallback="") == "OffChipFlash"
    modes = [mode for mode in named(r"Memory_Mode\.(.*)") if not (has_flash and mode.startswith("Dedicated_Sram"))]
    _require(target, {"system_config": systems, "memory_mode": modes})


def _require(target: EthosTarget, allowed: dict[str, Sequence[str]]) -> None:
    wrong = [
        f'{target.name}: {key} "{getattr(target, key)}" is not one that Vela has for this target\n'
        f"  in the target's file, choose one of: {', '.join(names)}"
        for key, names in allowed.items()
        if getattr(target, key) not in names
    ]
    if wrong:
        raise ConfigError("\n".join(wrong))
