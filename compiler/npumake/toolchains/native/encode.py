"""A network and its plan become the integer program."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npumake import numerics
from npumake.graph.entry_points import MAIN
from npumake.graph.language import NEWEST, PAST
from npumake.graph.mblt import Segment
from npumake.lowering.network.layers import ROW_KINDS, Constant, Kernel, Kind, Layer, Network, Operand, Value
from npumake.lowering.network.view import Buffer, View
from npumake.lowering.registry import macs_of
from npumake.numerics import (
    LARGEST_LOGIT,
    LOGIT_STEP,
    MEAN_BITS,
    NORM_INPUT_BITS,
    NORMALIZED_BITS,
    PROBABILITY_BITS,
    RESCALE,
    TABLE_END,
    TABLE_FRACTION_BITS,
    TABLE_POINTS,
    Array,
)
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.output_stage import MAX_POSITION, Sum, exponent_of, records, table_for
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantized
from npumake.quantize.slots import observed
from npumake.quantize.weights import Rounded, limits
from npumake.toolchains.native.program import Boundary, Primitive, Program

TAILS_OF_ROOM = 6


class _Accumulator(NamedTuple):
    operands: dict[str, View]
    scale: Array
    bound: float
    drift: Array | float = 0.0


class SegmentProgram(NamedTuple):
    program: Program
    layers: list[Layer]
    """The one behind each of its primitives."""
    macs: int


def segment_programs(body: Quantized, entry_point: str = MAIN, sizes_only: bool = False) -> list[SegmentProgram]:
    """A program for each NPU segment of an entry point. A tensor that passes from one to another keeps its scales.

    With `sizes_only`, the output stages hold zeros. That is quicker, and gives code that takes the same cycles.
    """
    network, segments = body.network, body.mblt.bodies
    encoder = (_SizingEncoder if sizes_only else Encoder)(network, body.statistics, body.plan)
    layers = [list[Layer]() for _ in segments]
    numbers = {node.name: number for number, segment in enumerate(segments) for node in segment.nodes}
    for layer in network.layers:
        layers[numbers[layer.node]].append(layer)

    def program(segment: Segment, own: list[Layer]) -> Program:
        # What stays in DRAM comes first, so that all of a language model's programs have it at one place.
        read = [tensor.name for tensor in segment.inputs]
        kept = [name for name in body.mblt.kept_inputs if name in read]
        added = [NEWEST + name.removeprefix(PAST) for name in kept if name.startswith(PAST)]
        inputs, outputs = (
            tuple(replace(encoder.boundary(name, network.tensors[name]), is_kept=name in kept) for name in names)
            for names in (dict.fromkeys(kept + read), [*(tensor.name for tensor in segment.outputs), *added])
        )
        return Program(tuple(encoder.primitive(each, body.weights.get(each)) for each in own), inputs, outputs)

    wanted = {each.name for each in body.mblt.bodies_of(entry_point)}
    pairs = (pair for pair in zip(segments, layers, strict=True) if pair[0].name in wanted)
    return [SegmentProgram(program(segment, own), own, sum(map(macs_of, segment.nodes))) for segment, own in pairs]


class Encoder:
    def __init__(self, network: Network, statistics: Statistics, plan: Plan) -> None:
        self._network, self._statistics, self._plan = network, statistics, plan
        self._buffers = {buffer: Buffer(buffer.size, bits) for buffer, bits in plan.bits.items()}
        self._buffers |= {each.value.view.buffer: self._constant(each) for each in network.constants}

    def boundary(self, name: str, value: Value) -> Boundary:
        return Boundary(name, self.view(value), *self._plan.port(value))

    def primitive(self, layer: Layer, rounded: Rounded | None) -> Primitive:
        """Encodes one layer. `rounded` has its integer weights, if it has weights."""
        kernel = layer.kernel
        operands = {"x": self.view(kernel.x), "y": self.view(layer.y)}
        if kernel.kind != Kind.COPY:
            accumulator = self._accumulator(layer, rounded)
            operands |= accumulator.operands | self._output_stage(layer, accumulator)
        kind = Kind.CONV4 if self._plan.precision.weight_bits.get(layer) == 4 else kernel.kind
        kind = Kind.CONV4G if "w_scale" in operands else kind
        return Primitive(kind, layer.node, operands, kernel.window)

    def _constant(self, constant: Constant) -> Buffer:
        view, slots, plan = constant.value.view, constant.value.slots, self._plan
        bits = plan.bits[view.buffer]
        data = np.zeros(view.buffer.size, numerics.integer_type(bits))
        view.of(data)[...] = numerics.quantize(constant.data, plan.scale[slots], plan.zero_point[slots], bits)
        return Buffer(len(data), bits, data)

    def view(self, stored: Operand | Value) -> View:
        return replace(stored.view, buffer=self._buffers[stored.view.buffer])

    def _affine(self, operand: Operand) -> tuple[Array, Array, int]:
        """Scales and zero points by channel, and the bits."""
        slots = operand.slots[0]
        return self._plan.scale[slots], self._plan.zero_point[slots], self._plan.bits[operand.view.buffer]

    def _accumulator(self, layer: Layer, rounded: Rounded | None) -> _Accumulator:
        kernel = layer.kernel
        kind, taps, depth = kernel.kind, math.prod(kernel.window.kernel), kernel.x.view.shape[3]
        scale, zero, bits = self._affine(kernel.x)
        operands = {"x_zero": _zero_points(np.broadcast_to(zero, (1, 1, 1, depth)))}
        if kind in ROW_KINDS:
            bound = 2.0 ** (PROBABILITY_BITS if kind == Kind.SOFTMAX else NORMALIZED_BITS + 8)
            return _Accumulator(operands | self._alignment(kernel), np.ones(depth), bound)
        if rounded:
            weight_bits = self._plan.precision.weight_bits[layer]
            integers = rounded.integers if kind == Kind.CONV else rounded.integers.transpose(3, 1, 2, 0)
            largest = max(-limits(weight_bits)[0], -int(integers.min()), int(integers.max()))
            if rounded.multipliers.size:
                operands["w_scale"] = View.constant(multipliers := rounded.multipliers[:, None, None])
                integers = integers // numerics.by_input(multipliers, depth)
            operands["w"] = View.constant(numerics.pack(integers) if weight_bits == 4 else integers)
            bound = rounded.integers[0].size * 2.0**bits * largest
            return _Accumulator(operands, rounded.scale, bound, rounded.drift)
        if kernel.other is None:
            terms = {Kind.SUMPOOL: taps, Kind.MEANPOOL: 1 << MEAN_BITS}.get(kind, 1)
            return _Accumulator(operands, scale, terms * 2.0 ** (16 if kind == Kind.MAXPOOL else bits))
        other_scale, _, other_bits = self._affine(kernel.other)
        other_zero = np.array(kernel.other.spread(self._plan.zero_point), ndmin=4)
        operands |= {"w": self.view(kernel.other), "w_zero": _zero_points(other_zero)}
        if kind in (Kind.MAXIMUM, Kind.MINIMUM):
            return _Accumulator(operands, scale, 2.0**bits)
        terms = depth if kind == Kind.MATMUL else 1
        return _Accumulator(operands, scale * other_scale, terms * (2.0**bits - 1) * (2.0**other_bits - 1))

    def _alignment(self, kernel: Kernel) -> dict[str, View]:
        """Brings a row's channels to one scale."""
        scale, _, bits = self._affine(kernel.x)
        total, operands = Sum(scale, 2.0**bits, np.zeros(1)), {}
        if kernel.kind == Kind.SOFTMAX:
            step, limit = LOGIT_STEP, LARGEST_LOGIT
        else:
            limit = 1 << NORM_INPUT_BITS
            step = max(scale.max() * 2**bits, math.sqrt(kernel.epsilon)) / limit
            operands["epsilon"] = _packed(np.array([[round(kernel.epsilon / step**2)]], "<i8"))
        if kernel.other:
            total = replace(total, addend_gain=self._affine(kernel.other)[0], addend_bound=2.0**16)
            operands["mask"] = self.view(kernel.other)
        return operands | {"align": _packed(records(total, step, 0, -limit, limit, None)[:, None])}

    def _output_stage(self, layer: Layer, accumulator: _Accumulator) -> dict[str, View]:
        operands, activation = {}, layer.activation
        total = Sum(layer.gain * accumulator.scale, accumulator.bound, layer.bias - layer.gain * accumulator.drift)
        if layer.addend and layer.addend_gain is not None:
            scale, zero, bits = self._affine(layer.addend)
            total = replace(total, addend_gain=layer.addend_gain * scale, addend_bound=2.0**bits, addend_zero=zero)
            operands["addend"] = self.view(layer.addend)

        scale, zero, bits = self._affine(layer.y)
        stages = []
        if activation.function and activation.argument:
            seen, (least, most) = observed(self._statistics, activation.argument), numerics.integer_range(bits)
            span = float(seen.lows.min()), float(seen.highs.max())
            inner = outer = np.ones(len(scale))
            if exponent := exponent_of(activation.function):  # Then one table serves each channel at its own size.
                outer = self._relative_sizes(layer.y)
                inner, span = outer ** (1 / exponent), (min(span[0], -span[1] * (span[0] < 0)), max(span[1], -span[0]))
            held = float(((least - zero) * scale / outer).min()), float(((most - zero) * scale / outer).max())
            table = table_for(activation.function, span, held)
            centred = replace(total, bias=total.bias - table.centre * inner)
            stages.append(records(centred, table.position_step * inner, 0, -TABLE_END - 1, MAX_POSITION, None))
            gain, bias, onward = (outer * each for each in (table.value_step, table.value_centre, table.onward_step))
            total = Sum(gain, TABLE_END + 1 << TABLE_FRACTION_BITS, bias, onward, MAX_POSITION)
            operands["table"] = View.constant(table.points.reshape(1, 1, 1, -1))
        kept, y = self._plan.kept, layer.y.slots[0]
        bounds = (np.clip(bound, kept.low[y], kept.high[y]) for bound in (activation.low, activation.high))
        low, high = (numerics.quantize(bound, scale, zero, bits) for bound in bounds)
        stages.append(records(total, scale, zero, low, high, activation.slope))
        return operands | {"rescale": _packed(np.stack(stages, axis=1))}

    def _relative_sizes(self, y: Operand) -> Array:
        """How far each channel may reach, as a share of the furthest that any was seen to."""
        slots = self._plan.slots
        reach, peak = ((slots.peak + tails * slots.tail)[:, y.slots].max((0, 1)) for tails in (TAILS_OF_ROOM, 0))
        return np.asarray(np.clip(reach / max(peak.max(), 1e-300), 1e-4, 1))


class _SizingEncoder(Encoder):
    def _output_stage(self, layer: Layer, accumulator: _Accumulator) -> dict[str, View]:
        operands = {"addend": self.view(layer.addend)} if layer.addend and layer.addend_gain is not None else {}
        if layer.activation.function and layer.activation.argument:
            operands["table"] = View.constant(np.zeros((1, 1, 1, TABLE_POINTS), "<i2"))
        stages = 1 + ("table" in operands)
        return operands | {"rescale": _packed(np.zeros((layer.y.view.shape[3], stages), RESCALE))}


def _packed(table: Array) -> View:
    """A two-dimensional table of records, as bytes."""
    return View.constant(np.ascontiguousarray(table).view(np.int8).reshape(1, *table.shape, -1))


def _zero_points(values: Array) -> View:
    return View.constant(values.astype("<i2"))
