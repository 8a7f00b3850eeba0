"""Decides what runs each evaluation sample: the toolchain's usual runner, or a vendor's slower emulation."""

from collections.abc import Mapping
from dataclasses import dataclass

from npumake.package.contents import Package
from npumake.package.segments import PackageSegment
from npumake.runtime.executor import Executor
from npumake.toolchains.device import DeviceToolchain, Emulation, ProgramFiles, RunnerName
from npumake.toolchains.registry import toolchain_of

FEWEST_EMULATED = 2


@dataclass(frozen=True)
class RunnerShare:
    """The samples that one runner takes, by their positions among the evaluation's."""

    name: RunnerName
    executor: Executor
    indices: list[int]


def share_out(package: Package, samples: int, macs: int, threads: int, emulated: bool) -> list[RunnerShare]:
    """Give the emulation, if there is one, as many evenly spread samples of `macs` each as its allowance pays for."""
    toolchain, shares, rest = toolchain_of(package.target), [], list(range(samples))
    threads = threads if samples < threads else 1  # Samples run side by side where there are enough.
    if emulations := _emulations(package) if emulated else {}:
        first = next(iter(emulations.values()))
        count = min(max(int(first.macs // max(macs, 1)), FEWEST_EMULATED), samples)
        picked = [number * samples // count for number in range(count)]
        executor = Executor(package, threads, {segment: each.runner for segment, each in emulations.items()})
        shares.append(RunnerShare(first.name, executor, picked))
        rest = sorted(set(rest).difference(picked))
    if rest:
        name = toolchain.runner_name if isinstance(toolchain, DeviceToolchain) else RunnerName.SIMULATOR
        shares.append(RunnerShare(name, Executor(package, threads), rest))
    return shares


def _emulations(package: Package) -> Mapping[PackageSegment, Emulation]:
    if not isinstance(toolchain := toolchain_of(package.target), DeviceToolchain):
        return {}
    return {
        segment: emulation
        for segment in package.entry_point.npu_segments
        if isinstance(program := segment.programs[package.scheme], ProgramFiles)
        and (emulation := toolchain.emulation(program, package.target))
    }
