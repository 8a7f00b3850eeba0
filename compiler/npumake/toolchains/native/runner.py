"""Runs an NPU segment on the simulator, converting real tensors to its integers and back."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from npumake import numerics
from npumake.config.target import NativeTarget
from npumake.errors import NpumakeError, listing
from npumake.graph.entry_points import KvCache
from npumake.numerics import Array
from npumake.toolchains.interface import CachedRunners, Runner
from npumake.toolchains.native.isa.binary import Binary, Port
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
            results = machine.run(stored, max(self._threads // self._running, 1))
        finally:
            with self._lock:
                self._running -= 1
                self._idle.append(machine)
        return {p.name: numerics.dequantize(results[p.name], p.scale, p.zero_point) for p in binary.outputs}


class _Memory:
    """The DRAM that some programs share, and the arrays that it holds for inputs that stay there."""

    def __init__(self, binaries: Sequence[Binary]) -> None:
        self.dram, self.held = loaded_dram(*binaries), dict[str, Array]()


class _CachedRunner:
    """Runs a program on the simulator, in a DRAM that already holds its part of the cache."""

    def __init__(self, binary: Binary, target: NativeTarget, memory: _Memory, cache: KvCache, threads: int) -> None:
        self._binary, self._target, self._memory, self._threads = binary, target, memory, threads
        self._inputs = [port for port in binary.inputs if port.name not in cache.inputs]
        self._encoded = [port.name for port in binary.inputs if port.name in cache.encoded]

    @cached_property
    def _machine(self) -> Machine:
        """Decoded on first use, since a short text never calls the programs for long ones."""
        return Machine(self._binary, self._target, self._memory.dram)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        held = self._memory.held
        stored = quantized_inputs([p for p in self._inputs if held.get(p.name) is not inputs[p.name]], inputs)
        results = self._machine.run(stored, self._threads)
        held.update((name, inputs[name]) for name in self._encoded)
        return {p.name: numerics.dequantize(results[p.name], p.scale, p.zero_point) for p in self._binary.outputs}


def sharing_cache(binaries: Sequence[Binary], cache: KvCache, target: NativeTarget, threads: int) -> CachedRunners:
    """Load the binaries that have the same constants, and keep the same inputs, into one DRAM."""
    kept, groups = {*cache.inputs, *cache.encoded}, defaultdict[object, list[int]](list)
    for index, binary in enumerate(binaries):
        groups[binary.constants, *((p.name, p.region) for p in binary.inputs if p.name in kept)].append(index)
    runners, tensors = dict[int, Runner](), list[Array]()
    for indices in groups.values():
        memory = _Memory([binaries[index] for index in indices])
        runners |= {index: _CachedRunner(binaries[index], target, memory, cache, threads) for index in indices}
        ports = [port for port in binaries[indices[0]].inputs if port.name in cache.inputs]
        tensors += [np.moveaxis(port.region.of(memory.dram), cache.axis, 0) for port in ports]
    return CachedRunners([runners[index] for index in range(len(binaries))], tensors)


def quantized_inputs(ports: Sequence[Port], tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Converts real inputs to the ports' integers. Infinities saturate; NaN has no integer, and is an error."""
    if undefined := [f'"{port.name}"' for port in ports if np.isnan(np.min(tensors[port.name]))]:
        raise NpumakeError(
            f"NaN reaches the NPU in {listing(undefined)}, and its integers cannot hold NaN\n"
            "  check the inputs; a CPU head makes NaN from 0/0, or from the root or logarithm of a negative number"
        )
    return {p.name: numerics.quantize(tensors[p.name], p.scale, p.zero_point, p.region.bits) for p in ports}
