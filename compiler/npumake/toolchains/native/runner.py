"""Runs an NPU segment on the simulator, converting real tensors to its integers and back."""

import threading
from collections.abc import Mapping, Sequence

import numpy as np

from npumake import numerics
from npumake.config.target import NativeTarget
from npumake.errors import NpumakeError, listing
from npumake.graph.entry_points import KvCache
from npumake.numerics import Array
from npumake.toolchains.interface import CachedRunners, Runner
from npumake.toolchains.native.isa.binary import Binary, Port
from npumake.toolchains.native.sim.compute import using_threads
from npumake.toolchains.native.sim.machine import Machine, loaded_dram


class SimulatorRunner:
    """Runs a binary. Threads that call `run` at once each get a machine, and a share of the `threads`."""

    def __init__(self, binary: Binary, target: NativeTarget, threads: int) -> None:
        self._binary, self._target, self._threads = binary, target, threads
        self._idle, self._running, self._lock = [Machine(binary, target)], 0, threading.Lock()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        binary = self._binary
        for port in binary.inputs:
            if (shape := np.shape(inputs[port.name])) != port.region.shape:
                raise NpumakeError(
                    f'"{port.name}" has the shape {list(shape)}, but the NPU body takes {list(port.region.shape)}\n'
                    "  if a custom operator makes it, check that operator's shapes; else build the package again"
                )
        stored = quantized_inputs(binary.inputs, inputs)
        with self._lock:
            machine = self._idle.pop() if self._idle else Machine(binary, self._target)
            self._running += 1
        try:
            with using_threads(self._threads // self._running):
                results = machine.run(stored)
        finally:
            with self._lock:
                self._running -= 1
                self._idle.append(machine)
        return {p.name: numerics.dequantize(results[p.name], p.scale, p.zero_point) for p in binary.outputs}


class _CachedRunner:
    """Runs a program on the simulator, in a DRAM that already holds its `cached` inputs."""

    def __init__(self, binary: Binary, target: NativeTarget, dram: Array, cached: Sequence[str], threads: int) -> None:
        self._machine, self._threads = Machine(binary, target, dram), threads
        self._inputs, self._outputs = [port for port in binary.inputs if port.name not in cached], binary.outputs

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with using_threads(self._threads):
            results = self._machine.run(quantized_inputs(self._inputs, inputs))
        return {p.name: numerics.dequantize(results[p.name], p.scale, p.zero_point) for p in self._outputs}


def sharing_cache(binaries: Sequence[Binary], cache: KvCache, target: NativeTarget, threads: int) -> CachedRunners:
    """Load the binaries that read the same tensors of the cache into one DRAM, where those tensors stay."""
    cached = [frozenset(cache.inputs) & {port.name for port in binary.inputs} for binary in binaries]
    runners: list[Runner | None] = [None] * len(binaries)
    tensors: list[Array] = []
    for names in filter(None, dict.fromkeys(cached)):
        readers = [index for index, each in enumerate(cached) if each == names]
        dram = loaded_dram(*(binaries[index] for index in readers))
        for index in readers:
            runners[index] = _CachedRunner(binaries[index], target, dram, cache.inputs, threads)
        ports = [port for port in binaries[readers[0]].inputs if port.name in names]
        tensors += [np.moveaxis(port.region.of(dram), cache.axis, 0) for port in ports]
    return CachedRunners(runners, tensors)


def quantized_inputs(ports: Sequence[Port], tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Converts real inputs to the ports' integers. Infinities saturate; NaN has no integer, and is an error."""
    if undefined := [f'"{port.name}"' for port in ports if np.isnan(np.min(tensors[port.name]))]:
        raise NpumakeError(
            f"NaN reaches the NPU in {listing(undefined)}, and its integers cannot hold NaN\n"
            "  check the inputs; a CPU head makes NaN from 0/0, or from the root or logarithm of a negative number"
        )
    return {p.name: numerics.quantize(tensors[p.name], p.scale, p.zero_point, p.region.bits) for p in ports}
