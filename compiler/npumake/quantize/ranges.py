"""Chooses every activation's range, to make the predicted noise at the outputs least.

A wide range rounds coarsely and a narrow one clips. A channel's scale is also folded into the weights that read it,
where a wide range coarsens the other channels' weights. All three are weighed, for each group of slots.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from npumake.config.settings import Quantization
from npumake.lowering.network.layers import ROW_KINDS, Kind, Layer, Network, over_taps
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.clipping import Clipping
from npumake.quantize.importance import Importance
from npumake.quantize.slots import Slots, observed
from npumake.quantize.ties import Ties

RATIOS = np.exp2(np.concatenate([np.arange(-32, -8, 4), np.arange(-8, 16), np.arange(16, 65, 3)]) / 8)
"""The widths tried, as multiples of what was seen. A fixed set keeps the choice the same on every CPU."""
ROUNDS = 8
SIDE_HEADROOM = 2
"""How far a 16-bit range goes on each side, at the least, as a multiple of what was seen there."""
FEWEST_WEIGHT_BITS = 6
"""Coarser weights press no harder. Much of their noise is rounded away later, and none of the activations' is."""
LEAST_WIDTH = 1e-24


@dataclass(frozen=True)
class Ranges:
    """The chosen range of each group of slots, and its predicted noise."""

    reach: Array
    """How far below and above 0 the range goes."""
    noise: Array
    """The predicted share of the outputs' power that rounding and clipping add."""


class RangeSearch:
    def __init__(
        self,
        network: Network,
        statistics: Statistics,
        slots: Slots,
        ties: Ties,
        importance: Importance,
        settings: Quantization,
        headroom: float,
    ) -> None:
        """`headroom` is the least width of a 16-bit range, as a multiple of what was seen."""
        self._headroom = headroom
        damping = _leap_damping(network, importance)
        slots = replace(slots, leap=slots.leap * damping)
        self._slots, self._group = slots, ties.group
        self._peak, tail = (self._largest(sides) for sides in (slots.peak, slots.tail))
        leap = self._largest(slots.leap)
        seen = np.maximum(np.maximum(self._peak.sum(0), tail.sum(0)), leap.sum(0) / 16)
        self._base = np.where(seen > 0, np.maximum(seen, LEAST_WIDTH), self._for_silent(network, seen))
        # Room is added or taken on each side by the length of its tail, so that both clip as seldom.
        lean = tail + leap / 2 + self._peak * 1e-6 + self._base * 1e-12
        room = RATIOS[:, None, None] * self._base - self._peak.sum(0)
        candidates = np.maximum(self._peak + room * lean / lean.sum(0), 0)
        # Every slot counts a little, so that one whose importance was missed still gets a fair range.
        self._weight = importance.slots + 1e-9 / (self._base[self._group] ** 2 * len(self._group))
        self._rounding = np.bincount(self._group, self._weight * slots.busy)
        self._plain, self._limited = self._with_clipping(candidates), None
        if settings.range != "mse":  # Its limits are for 8 bits alone.
            limits = self._largest(_limits(network, statistics, slots, settings))
            limited = np.where(
                limits.sum(0) == 0, candidates, np.clip(candidates, np.minimum(self._peak, limits), limits)
            )
            self._limited = self._with_clipping(limited)
        self._spare_reach = self._largest(_spare_reach(network, slots, headroom, damping))
        self._readers = [
            _WeightReader(layer, ties.group, self._base, slots, importance.accumulators[layer])
            for layer in network.layers
            if layer.kernel.kind == Kind.CONV
        ]

    def unclipped(self) -> Ranges:
        """Ranges that cover every peak, for statistics that are only bounds and say nothing of where the values lie."""
        return Ranges(np.where(self._peak.any(0), self._peak, self._base / 2), np.zeros(len(self._base)))

    def run(self, bits: Array, weight_bits: Mapping[Layer, int]) -> Ranges:
        """Chooses the ranges, given the bits of each group of slots and of each layer's weights."""
        is_wide = bits > 8
        candidates, clipping = self._plain
        if self._limited:
            candidates, clipping = (np.where(is_wide, *both) for both in zip(self._plain, self._limited, strict=True))
        widths = candidates.sum(1)
        own = self._rounding / (12 * 4.0**bits) * widths**2 + clipping
        own[(RATIOS[:, None] < self._headroom) & is_wide] = np.inf
        groups, choice = np.arange(len(bits)), own.argmin(0)
        if self._readers:
            read = np.unique(np.concatenate([reader.groups for reader in self._readers]))
            choice[read] = np.where(is_wide[read], *np.searchsorted(RATIOS, [self._headroom, 1]))
            self._settle(choice, read, own, np.maximum(widths / self._base, RATIOS[0] / 16), weight_bits)
        reach = candidates[choice, :, groups].T
        is_spare = is_wide.copy()
        for reader in self._readers:  # Its narrow weights have settled the widths that suit them.
            is_spare[reader.groups] &= weight_bits[reader.layer] > 8
        least = np.where(is_spare, self._spare_reach, is_wide * SIDE_HEADROOM * self._peak)
        return Ranges(np.maximum(reach, least), own[choice, groups])

    def _settle(self, choice: Array, read: Array, own: Array, ratio: Array, weight_bits: Mapping[Layer, int]) -> None:
        """Chooses again and again for the groups that weights read, under the pressure that the last choice gives."""
        base, ratios = (np.ascontiguousarray(each.T[read]) for each in (own, ratio))
        steep, inverse, (costs, term) = _eighth_power(ratios), 1 / ratios**2, np.empty((2, *base.shape))
        for _ in range(ROUNDS):
            pressure = np.zeros((2, len(choice)))
            for reader in self._readers:
                reader.press(ratio[choice[reader.groups], reader.groups], weight_bits[reader.layer], pressure)
            np.add(base, np.multiply(pressure[0, read, None], steep, out=costs), out=costs)
            costs += np.multiply(pressure[1, read, None], inverse, out=term)
            if np.array_equal(best := costs.argmin(1), choice[read]):
                return
            choice[read] = best

    def _with_clipping(self, candidates: Array) -> tuple[Array, Array]:
        """The candidates, and the noise of each one's clipping, as [candidate, group]."""
        group = self._group
        clipping = Clipping(self._slots, self._weight, self._base[group])
        noise = np.empty((len(candidates), len(self._base)))
        for index, each in enumerate(candidates):
            noise[index] = np.bincount(group, clipping.at(each.take(group, axis=1)).sum(0))
        return candidates, noise

    def _largest(self, sides: Array) -> Array:
        largest = np.zeros((2, self._group.max() + 1))
        for side in (0, 1):
            np.maximum.at(largest[side], self._group, sides[side])
        return largest

    def _for_silent(self, network: Network, seen: Array) -> Array:
        """A width for groups that were always 0: the narrowest in their tensor, which coarsens no weight."""
        widths = np.ones(len(seen))
        for origin in network.origins:
            groups = self._group[origin.slots]
            widths[groups] = max(min(seen[groups][seen[groups] > 0], default=2.0**-10), LEAST_WIDTH)
        return widths


class _WeightReader:
    """A convolution's weight noise, as a function of its input channels' widths.

    An output channel's step follows its largest folded weight. An 8-norm stands for that maximum, which makes
    the noise a product of two sums over the channels.
    """

    def __init__(self, layer: Layer, group: Array, base: Array, slots: Slots, importance: Array) -> None:
        weights, x = layer.kernel.weights, layer.kernel.x.slots
        assert weights is not None
        self.layer, self.groups = layer, group[x[0]]
        widths = base[self.groups]
        folded = over_taps(weights) * (widths / widths.max()).astype(np.float32)
        largest = folded.max(1)
        self._shares = _eighth_power(np.maximum(folded / np.maximum(largest, 1e-30)[:, None], np.float32(1e-3)))
        self._outputs = importance * (largest.astype(np.float64) * widths.max()) ** 2 / 12
        self._inputs = math.prod(weights.shape[1:3]) * slots.variance[x].mean(0) / widths**2
        self._slopes_at: dict[tuple[bytes, int], tuple[Array, Array] | None] = {}

    def press(self, ratio: Array, bits: int, pressure: Array) -> None:
        """Adds the noise's slopes at these widths, by ratio**8 and by ratio**-2, to `pressure`."""
        known = ratio.tobytes(), bits
        if known not in self._slopes_at:  # Most readers settle early, and alike in each plan.
            self._slopes_at[known] = self._slopes(ratio, bits)
        for row, slopes in zip(pressure, self._slopes_at[known] or (), strict=False):
            np.add.at(row, self.groups, slopes)

    def _slopes(self, ratio: Array, bits: int) -> tuple[Array, Array] | None:
        norms = np.einsum("oi,i->o", self._shares, _eighth_power(ratio).astype(np.float32)).astype(np.float64)
        norms = np.maximum(norms, 1e-30)
        steps = self._outputs * np.sqrt(np.sqrt(norms)) / 4 ** (max(bits, FEWEST_WEIGHT_BITS) - 1)
        signal, slopes = (self._inputs / ratio**2).sum(), steps / norms / 4
        if not slopes.max() > 0:
            return None
        by_input = np.einsum("oi,o->i", self._shares, (slopes / slopes.max()).astype(np.float32))
        return by_input * slopes.max() * signal, self._inputs * steps.sum()


def _leap_damping(network: Network, importance: Importance) -> Array:
    """Shortens the leaps of each slot that its readers amplify more than the others, since it is small by design."""
    damping, gains = np.ones(network.slot_count), np.sqrt(importance.slots) + 1e-150
    for origin in network.origins:
        damping[origin.slots] = np.minimum(np.median(gains[origin.slots]) / gains[origin.slots], 1)
    return damping


def _spare_reach(network: Network, slots: Slots, headroom: float, damping: Array) -> Array:
    """The 16-bit range, by side and slot, that covers what the other channels reached, as an unseen class may.

    It costs a channel at most three more bits than its headroom does, and one where its readers amplify it.
    """
    reach, most = np.zeros_like(slots.peak), headroom * np.maximum(2, 8 * damping) * slots.peak.sum(0)
    for origin in (each for each in network.origins if each.tensor):
        peaks = slots.peak[:, origin.slots]
        reach[:, origin.slots] = np.minimum(SIDE_HEADROOM * peaks.max(1, keepdims=True), most[origin.slots])
    return reach


def _before_the_outputs(network: Network) -> Array:
    """Marks the slots from which the outputs follow linearly, so that to clip them is to clip the outputs."""
    found = np.zeros(network.slot_count, bool)
    for value in network.outputs.values():
        found[value.slots] = True
    for layer in reversed(network.layers):
        if layer.activation.is_identity and layer.kernel.kind not in ROW_KINDS and found[layer.y.slots].any():
            for operand in layer.operands():
                found[operand.slots] = True
    for value in network.inputs.values():
        found[value.slots] = False
    return found


def _eighth_power(values: Array) -> Array:
    power: Array = np.square(values)
    return np.asarray(np.square(np.square(power, out=power), out=power))


def _limits(network: Network, statistics: Statistics, slots: Slots, settings: Quantization) -> Array:
    """The range that min-max or the percentile gives each slot's whole tensor."""
    limits, spared = np.empty_like(slots.peak), _before_the_outputs(network)
    for origin in network.origins:
        whole = slots.peak[:, origin.slots].max(1)
        if settings.range == "percentile" and origin.tensor and not origin.function and not spared[origin.slots].any():
            low, high = observed(statistics, origin.tensor).percentiles(settings.percentile)
            kept = np.clip([-low, high], 0, whole)
            whole = kept if kept.sum() > whole.sum() * 1e-6 else whole  # A sparse tensor's percentile is 0.
        limits[:, origin.slots] = whole[:, None]
    return limits
