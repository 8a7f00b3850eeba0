"""Runs a quantized network on many samples, one layer at a time, so that each layer can be looked at or changed."""

import threading
from collections.abc import Mapping, Sequence

import numpy as np

from npumake import numerics
from npumake.data.parallel import ordered_map
from npumake.lowering.network.layers import Kind, Layer, Network, Operand, Value
from npumake.lowering.network.view import Buffer
from npumake.numerics import Array
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantizer
from npumake.quantize.weights import Rounded
from npumake.toolchains.native.encode import Encoder
from npumake.toolchains.native.program import Primitive
from npumake.toolchains.native.reference import Memory
from npumake.toolchains.native.sim.compute import ComputeEngine


class LayerwiseRun:
    """A quantized network part way through many samples. Call `step` for each of its layers in turn."""

    def __init__(self, quantizer: Quantizer, plan: Plan, inputs: Sequence[Mapping[str, Array]], threads: int) -> None:
        network = quantizer.network
        self.plan, self._threads, self._engines = plan, threads, threading.local()
        self._encoder, self._last_use = Encoder(network, quantizer.statistics, plan), _last_uses(network)
        self._memories = [Memory() for _ in inputs]
        for name, value in network.inputs.items():
            port = self._encoder.boundary(name, value)
            for memory, tensors in zip(self._memories, inputs, strict=True):
                stored = numerics.quantize(tensors[name], port.scale, port.zero_point, port.view.buffer.bits)
                memory[port.view][...] = stored

    def steps(self, operand: Operand, sample: int) -> Array:
        """The stored integers, less their zero points."""
        stored = self._memories[sample][self._encoder.view(operand)]
        return np.asarray(np.subtract(stored, operand.spread(self.plan.zero_point), dtype=np.float32))

    def read(self, operand: Operand, sample: int) -> Array:
        return np.asarray(self.steps(operand, sample) * operand.spread(self.plan.scale).astype(np.float32))

    def tensor(self, value: Value, sample: int) -> Array:
        """The real numbers that a stored tensor holds, in the graph's order of axes."""
        port = self._encoder.boundary("", value)
        return numerics.dequantize(self._memories[sample][port.view], port.scale, port.zero_point)

    def write(self, operand: Operand, sample: int, real: Array) -> None:
        view, scale, zero_point = (
            self._encoder.view(operand),
            *map(operand.spread, (self.plan.scale, self.plan.zero_point)),
        )
        if view.buffer.data is None:
            self._memories[sample][view][...] = numerics.quantize(real, scale, zero_point, view.buffer.bits)

    def step(self, layer: Layer, rounded: Rounded | None) -> None:
        primitive = self._encoder.primitive(layer, rounded)
        list(ordered_map(lambda memory: self._execute(primitive, memory), self._memories, self._threads))

    def release(self, layer: Layer) -> None:
        """Frees what no later layer reads."""
        for operand in layer.operands():
            if self._last_use[operand.view.buffer] is layer:
                for memory in self._memories:
                    memory.free(self._encoder.view(operand).buffer)

    def _execute(self, primitive: Primitive, memory: Memory) -> None:
        operands = {role: memory[view] for role, view in primitive.operands.items()}
        result = operands["x"]
        if primitive.kind != Kind.COPY:
            engine = vars(self._engines).setdefault("engine", ComputeEngine())
            result = np.empty(operands["y"].shape, operands["y"].dtype)
            engine.execute(primitive.kind, operands | {"y": result}, primitive.window)
        operands["y"][...] = result


def _last_uses(network: Network) -> dict[Buffer, Layer]:
    return {operand.view.buffer: layer for layer in network.layers for operand in layer.operands()}


def most_alive(network: Network) -> int:
    """The most values that the network stores at once."""
    last_use, alive, most = _last_uses(network), set[Buffer](), 1
    for layer in network.layers:
        alive.update(operand.view.buffer for operand in layer.operands())
        most = max(most, sum(buffer.size for buffer in alive))
        alive = {buffer for buffer in alive if last_use[buffer] is not layer}
    return most
