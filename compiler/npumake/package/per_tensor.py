"""Joins the per-tensor quantizer to a target: a real chip's toolchain, or the native one under a symmetric profile."""

from collections.abc import Mapping
from typing import Any

from npumake.config.settings import Quantization, Settings
from npumake.errors import warn
from npumake.graph.mblt import Mblt
from npumake.package.contents import Package
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.per_tensor.quantizer import PerTensorQuantizer
from npumake.quantize.per_tensor.rules import PROFILES
from npumake.quantize.per_tensor.writing import Design
from npumake.toolchains.device import DeviceToolchain
from npumake.toolchains.registry import toolchain_of


def per_tensor_quantizer(mblt: Mblt, statistics: Statistics, settings: Quantization) -> PerTensorQuantizer:
    target = mblt.target
    if not isinstance(toolchain := toolchain_of(target), DeviceToolchain):
        return PerTensorQuantizer(mblt, statistics, settings, PROFILES[settings.profile])
    if settings.profile != Quantization.profile:
        warn(f"quantization.profile: not used: {target.name} has rules of its own\n  leave it out for this target")
    rules = toolchain.per_tensor_rules(target)
    return PerTensorQuantizer(mblt, statistics, settings, rules, toolchain.cycle_estimator(target))


def assemble_per_tensor(
    quantizer: PerTensorQuantizer, design: Design, settings: Settings, provenance: Mapping[str, Any]
) -> Package:
    mblt, statistics = quantizer.mblt, quantizer.statistics
    if isinstance(toolchain_of(mblt.target), DeviceToolchain):
        from npumake.package.deployed import assemble_deployed

        return assemble_deployed(mblt, design.written(), statistics, settings, provenance)
    from npumake.package.profiled import assemble_profiled

    return assemble_profiled(mblt, design, statistics, settings, provenance)
