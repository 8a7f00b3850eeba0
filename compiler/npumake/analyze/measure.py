"""Measures the noise that each layer adds, and the noise that has built up by then.

Three copies of the network advance together. One is the quantized model. One has 16 bits throughout and stands for
the float model. The third has 16 bits too, but each layer is given the first's input, so the two differ only by
what that layer adds.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npumake import numerics
from npumake.numerics import Array
from npumake.qir.layers import Kind, Layer, Operand, Value
from npumake.qir.view import last
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantized, Quantizer
from npumake.quantize.slots import mask_slots
from npumake.tune.layerwise import Run

CAUSES = ("rounding", "clipping", "weights")
SUMS = ("count", "saturated", "signal", "accumulated", *CAUSES)


@dataclass(frozen=True)
class Measured:
    name: str
    """A node's or, without a layer, an input's."""
    layer: Layer | None
    bits: int
    slots: Array
    sums: dict[str, Array]
    """By channel, over the samples: counts of values, and sums of squares."""


def measure_layers(
    quantizer: Quantizer, quantized: Quantized, inputs: Sequence[Mapping[str, Array]], threads: int
) -> Iterator[Measured]:
    network, plan, masks = quantized.network, quantized.plan, mask_slots(quantized.network)
    for name, value in network.inputs.items():
        if not masks[value.slots].any():
            yield _input(name, value, plan, [each[name] for each in inputs])
    widest = quantizer.planner.plan(quantizer.mixer.most)
    actual, exact, alone = (Run(quantizer, each, inputs, threads) for each in (plan, widest, widest))
    for layer in network.layers:
        rounded = None if layer.kernel.weights is None else widest.rounded(layer)
        actual.step(layer, quantized.weights.get(layer))
        exact.step(layer, rounded)
        if layer.kernel.kind != Kind.COPY:
            for operand in list(layer.operands())[:-1]:
                for sample in range(len(inputs)):
                    alone.write(operand, sample, actual.read(operand, sample))
            alone.step(layer, rounded)
            triples = ([run.read(layer.y, n) for run in (exact, alone, actual)] for n in range(len(inputs)))
            yield _measured(layer.node, layer, layer.y, plan, triples)
        for run in (actual, exact, alone):
            run.release(layer)


def _input(name: str, value: Value, plan: Plan, samples: Sequence[Array]) -> Measured:
    axis = int(np.argmax(value.slots.shape or [0]))
    order = last(axis, len(value.shape))
    operand = Operand(value.view, value.slots.reshape(1, -1))
    moved = (np.transpose(sample, order).reshape(-1, value.slots.size) for sample in samples)
    return _measured(name, None, operand, plan, ([each, each, _rounded(each, operand, plan)] for each in moved))


def _rounded(real: Array, y: Operand, plan: Plan) -> Array:
    scale, zero_point = plan.scale[y.slots[0]], plan.zero_point[y.slots[0]]
    return numerics.dequantize(numerics.quantize(real, scale, zero_point, plan.bits[y.view.buffer]), scale, zero_point)


def _measured(name: str, layer: Layer | None, y: Operand, plan: Plan, triples: Iterator[list[Array]]) -> Measured:
    slots, bits = y.slots[0], plan.bits[y.view.buffer]
    sums = np.zeros((len(SUMS), len(slots)))
    for triple in triples:
        exact, alone, actual = (each.reshape(-1, len(slots)).astype(np.float64) for each in triple)
        stored = _rounded(alone, y, plan) - alone
        clips = np.abs(stored) > plan.scale[slots]
        rounding, clipping = np.square([stored * ~clips, stored * clips]).sum(1)
        signal, accumulated, added = (np.square(each).sum(0) for each in (exact, actual - exact, actual - alone))
        weights = np.maximum(added - rounding - clipping, 0) * bool(layer and layer.kernel.filters)
        sums += [np.full(len(slots), len(exact)), clips.sum(0), signal, accumulated, rounding, clipping, weights]
    return Measured(name, layer, bits, slots, dict(zip(SUMS, sums, strict=True)))
