"""Runs a package's segments in turn: the CPU head, the simulated body and the CPU tail."""

import threading
from collections.abc import Mapping

import numpy as np

from npumake import numerics
from npumake.errors import NpumakeError, listing
from npumake.graph.custom import providers
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.package.mxq import Package
from npumake.package.segment import Segment
from npumake.runtime.ports import quantized_inputs
from npumake.sim.compute import using_threads
from npumake.sim.machine import Machine


class Executor:
    """Threads that call `run` at once each get a machine of their own, and a share of the `threads`."""

    def __init__(self, package: Package, threads: int = 1) -> None:
        if package.language:
            raise NpumakeError("the package is a language model\n  use  npumake generate,  or  npumake.load  in Python")
        _require_plugins(package)
        self._package = package
        self._head, self._tail = _session(package.head), _session(package.tail)
        self._idle = [Machine(package.body, package.target)]
        self._lock = threading.Lock()
        self._threads, self._running = threads, 0

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Gives the inputs, the outputs and every tensor that passes between segments."""
        tensors = dict(inputs)
        if self._head:
            tensors |= self._head.run(tensors)
        tensors |= self._run_body(tensors)
        if self._tail:
            tensors |= self._tail.run(tensors)
        return tensors

    def _run_body(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        body = self._package.body
        for port in body.inputs:
            if (shape := np.shape(tensors[port.name])) != port.region.shape:
                raise NpumakeError(
                    f'"{port.name}" has the shape {list(shape)}, but the NPU body takes {list(port.region.shape)}\n'
                    "  if a custom operator makes it, check that operator's shapes; else build the package again"
                )
        stored = quantized_inputs(body.inputs, tensors)
        with self._lock:
            machine = self._idle.pop() if self._idle else Machine(body, self._package.target)
            self._running += 1
        try:
            with using_threads(self._threads // self._running):
                results = machine.run(stored)
        finally:
            with self._lock:
                self._running -= 1
                self._idle.append(machine)
        return {
            port.name: numerics.dequantize(results[port.name], port.scale, port.zero_point) for port in body.outputs
        }


def _session(segment: Segment | None) -> Session | None:
    return None if segment is None else Session(segment.graph())


def _require_plugins(package: Package) -> None:
    """Any plugin that runs an operator will do, whatever its name."""
    provided = {op for part in (package.head, package.tail) if part and part.plugins for op in providers(part.graph())}
    missing = {name: ops for name, every in package.plugins.items() if (ops := [o for o in every if o not in provided])}
    if missing:
        lines = [f'the package needs the plugin "{name}", for {listing(ops)}' for name, ops in missing.items()]
        raise NpumakeError(
            "\n".join(lines) + "\n  a package holds no code: install the plugin or, if it is a file, give its path:  "
            f"--plugin, or npumake.load(path, plugins={list(missing)!r})"
        )
