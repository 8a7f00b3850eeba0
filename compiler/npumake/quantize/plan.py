"""Every slot's scale and zero point, for given bit widths, and the noise that they are predicted to add."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from npumake.config.settings import Quantization
from npumake.errors import listing, warn
from npumake.lowering.network.layers import Layer, Network, Operand, Value
from npumake.lowering.network.view import Buffer
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.groups import round_in_groups
from npumake.quantize.importance import importance_of, output_parts
from npumake.quantize.ranges import LEAST_WIDTH, RangeSearch
from npumake.quantize.slots import Slots, mask_slots, slots_of
from npumake.quantize.source_scales import SourceScales, source_weights
from npumake.quantize.ties import ties_of
from npumake.quantize.weights import InputMoments, Rounded, across, largest_weights, limits, round_weights

MASK_STEP = 2.0**-8
HEADROOM, HEADROOM_OF_A_DECODER = 4, 2
"""Of 16-bit ranges. A language model has few bits to spare, since its first token's values are far above the rest."""


@dataclass(frozen=True)
class Precision:
    wide: frozenset[int]
    """The families of activations that have 16 bits, not 8."""
    weight_bits: Mapping[Layer, int]


@dataclass(frozen=True)
class Plan:
    """One choice of bit widths, with every scale and zero point that follows. The arrays are by slot."""

    precision: Precision
    slots: Slots
    kept: SourceScales
    scale: Array
    zero_point: Array
    bits: dict[Buffer, int]
    noise: Array
    """By family: the share of the outputs' power that its rounding and clipping are predicted to add."""
    group_size: int | None
    """How many 4-bit weights share a multiplier, if they have any."""

    def source(self, operand: Operand) -> InputMoments:
        scale = self.scale[operand.slots[0]]
        mean, variance = (moment[operand.slots].mean(0) for moment in (self.slots.mean, self.slots.variance))
        return InputMoments(scale, mean / scale, variance / scale**2)

    def port(self, value: Value) -> tuple[Array, Array]:
        """The scale and the zero point with which the host converts an input or an output. Pixels' have a fraction."""
        exact = self.zero_point + self.kept.fraction
        return np.asarray(self.scale[value.slots], np.float32), np.asarray(exact[value.slots], np.float32)

    def rounded(self, layer: Layer) -> Rounded:
        """The layer's weights, as the statistics alone can round them."""
        if layer in self.kept.layers:
            return source_weights(layer.kernel, self.source(layer.kernel.x).scale, self.precision.weight_bits[layer])
        if self.group_size and self.precision.weight_bits[layer] == 4:
            return round_in_groups(layer.kernel, self.source(layer.kernel.x), self.group_size)
        rounded = round_weights(layer.kernel, self.source(layer.kernel.x), self.precision.weight_bits[layer])
        return self.recentred(layer, rounded)

    def recentred(self, layer: Layer, rounded: Rounded) -> Rounded:
        """Moves the fraction of the pixels' mean into the bias. Padding is then the grey level nearest to the mean."""
        if not (fraction := self.kept.fraction[layer.kernel.x.slots[0]]).any():
            return rounded
        excess = (rounded.integers.sum((1, 2)) * across(layer.kernel, fraction)).sum(1)
        return replace(rounded, drift=rounded.drift + excess * rounded.scale)


class Planner:
    """Holds what all plans for one network share."""

    def __init__(
        self,
        network: Network,
        statistics: Statistics,
        settings: Quantization,
        is_decoder: bool,
        sensitivity: Mapping[str, float],
        attends: bool,
        threads: int,
    ) -> None:
        """`attends` says whether the model has attention, whose softmax may be on the CPU."""
        self.attends = attends
        self.is_decoder = is_decoder
        self._group_size = settings.group_size if is_decoder else None
        self.network, self.settings, self.is_calibrated = network, settings, statistics.samples > 0
        self.has_pixels = self.is_calibrated and bool(statistics.pixels)
        self.slots = slots_of(network, statistics)
        self.ties = ties_of(network, settings.channel_scales and self.is_calibrated)
        self.kept = SourceScales(network, self.ties)
        self.importance = importance_of(
            network, self.slots, statistics, output_parts(network, self.slots).values(), sensitivity
        )
        headroom = HEADROOM_OF_A_DECODER if is_decoder else HEADROOM
        self._search = RangeSearch(
            network, statistics, self.slots, self.ties, self.importance, settings, headroom, threads
        )
        self._largest_weights: dict[tuple[Layer, bytes], Array] = {}
        self._masks = mask_slots(network)
        self._family = np.zeros(self.ties.group.max() + 1, int)
        self._family[self.ties.group] = self.ties.family
        live = self.slots.peak.any(0) | self._masks
        if dead := {
            origin.tensor: None for origin in network.origins if origin.tensor and not live[origin.slots].any()
        }:
            names = listing(f'"{name}"' for name in dead)
            warn(
                f"dead tensors, which were 0 on every calibration sample: {names}\n  check the weights and the samples"
            )

    def plan(self, precision: Precision) -> Plan:
        group = self.ties.group
        bits = np.where(np.isin(self._family, list(precision.wide)), 16, 8)
        ranges = self._search.run(bits, precision.weight_bits) if self.is_calibrated else self._search.unclipped()
        scale, zero_point = _affine(ranges.reach, bits)
        masks = group[self._masks]
        scale[masks], zero_point[masks] = np.maximum(MASK_STEP, ranges.reach[1, masks] / 32767).astype(np.float32), 0
        kept, given = self.kept, group[self.kept.slots]
        scale[given], zero_point[given], ranges.noise[given] = kept.scale[kept.slots], kept.zero_point[kept.slots], 0

        held = {buffer: 16 if family in precision.wide else 8 for buffer, family in self.ties.buffer_family.items()}
        noise = np.bincount(self._family, ranges.noise)
        return Plan(precision, self.slots, kept, scale[group], zero_point[group], held, noise, self._group_size)

    def weight_noise(self, plan: Plan, layer: Layer) -> float:
        """The share of the outputs' power that rounding this layer's weights is predicted to add."""
        if layer in self.kept.layers:
            return 0.0
        kernel, source = layer.kernel, plan.source(layer.kernel.x)
        if (known := (layer, source.scale.tobytes())) not in self._largest_weights:
            self._largest_weights[known] = largest_weights(kernel, source.scale)
        step = self._largest_weights[known] / limits(plan.precision.weight_bits[layer])[1]
        signal = math.prod(kernel.window.kernel) * across(kernel, source.variance).sum(1)
        return float((self.importance.accumulators[layer] * step**2 / 12 * signal).sum())


def _affine(reach: Array, bits: Array) -> tuple[Array, Array]:
    """The scales and zero points for these ranges. 0 is exact, and scales are float32 numbers, as ONNX holds them."""
    steps = 2.0**bits - 1
    scale = (np.maximum(reach.sum(0), LEAST_WIDTH) / steps).astype(np.float32).astype(np.float64)
    zero_point = np.minimum(np.rint(reach[0] / scale), steps) - 2.0 ** (bits - 1)
    return scale, zero_point.astype(np.int64)
