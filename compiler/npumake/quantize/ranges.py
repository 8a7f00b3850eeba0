"""Chooses every activation's range, to make the predicted noise at the outputs least.

A wide range rounds coarsely and a narrow one clips. A channel's scale is also folded into the weights that read it,
where a wide range coarsens the other channels' weights. All three are weighed, for each group of slots.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npumake.config.settings import Quantization
from npumake.numerics import Array
from npumake.qir.layers import Kind, Layer, Network
from npumake.qir.statistics import Statistics
from npumake.quantize.importance import Importance
from npumake.quantize.slots import Slots, observed
from npumake.quantize.ties import Ties

RATIOS = np.exp2(np.concatenate([np.arange(-32, -8, 4), np.arange(-8, 16), np.arange(16, 65, 3)]) / 8)
"""The widths tried, as multiples of what was seen. A fixed set keeps the choice the same on every CPU."""
ROUNDS = 8
CLIPPING_WEIGHT = 8
"""Peaks come in patches and mark what matters, so clipping harms more than its mean square says."""
FEWEST_WEIGHT_BITS = 6
"""Coarser weights press no harder. Much of their noise is rounded away later, and none of the activations' is."""
LEAST_WIDTH = 1e-24


@dataclass(frozen=True)
class Ranges:
    """By group."""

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
    ) -> None:
        self._slots, self._group, self._importance = slots, ties.group, importance.slots
        self._peak, tail = (self._largest(sides) for sides in (slots.peak, slots.tail))
        seen = np.maximum(self._peak.sum(0), tail.sum(0))
        self._base = np.where(seen > 0, np.maximum(seen, LEAST_WIDTH), self._for_silent(network, seen))
        # Room is added or taken on each side by the length of its tail, so that both clip as seldom.
        lean = tail + self._peak * 1e-6 + self._base * 1e-12
        room = RATIOS[:, None, None] * self._base - self._peak.sum(0)
        self._candidates = np.maximum(self._peak + room * lean / lean.sum(0), 0)
        self._symmetric = settings.is_symmetric
        self._limits = None if settings.range == "mse" else self._largest(_limits(network, statistics, slots, settings))
        self._readers = [
            _Reader(layer, ties.group, self._base, slots, importance.accumulators[layer])
            for layer in network.layers
            if layer.kernel.kind == Kind.CONV
        ]

    def unclipped(self) -> Ranges:
        """For ranges that are bounds, and say nothing of where the values lie."""
        return Ranges(np.where(self._peak.any(0), self._peak, self._base / 2), np.zeros(len(self._base)))

    def run(self, bits: Array, weight_bits: Mapping[Layer, int]) -> Ranges:
        """`bits` is by group."""
        candidates, allowed = self._candidates, np.where(bits > 8, RATIOS[:, None] >= 2, True)
        if self._limits is not None:
            limited = np.clip(candidates, np.minimum(self._peak, self._limits), self._limits)
            candidates = np.where((bits > 8) | (self._limits.sum(0) == 0), candidates, limited)
        if self._symmetric:
            candidates = np.repeat(candidates.max(1, keepdims=True), 2, axis=1)
        ratio = np.maximum(candidates.sum(1) / self._base, RATIOS[0] / 16)
        own = np.where(allowed, self._own_noise(candidates, bits), np.inf)
        groups, steep, inverse = np.arange(len(bits)), _eighth_power(ratio), 1 / ratio**2
        choice = own.argmin(0) if not self._readers else np.where(bits > 8, *np.searchsorted(RATIOS, [2, 1]))
        for _ in range(ROUNDS if self._readers else 0):
            pressure = np.zeros((2, len(bits)))
            for reader in self._readers:
                reader.press(ratio[choice[reader.groups], reader.groups], weight_bits[reader.layer], pressure)
            choice = (own + pressure[0] * steep + pressure[1] * inverse).argmin(0)
        return Ranges(candidates[choice, :, groups].T, own[choice, groups])

    def _own_noise(self, candidates: Array, bits: Array) -> Array:
        """[candidate, group]."""
        slots, group = self._slots, self._group
        tail = slots.tail + self._base[group] * 1e-4
        rarity = np.where(slots.rarity > 0, slots.rarity, 1)  # Constants are not to be clipped.
        # Every slot counts a little, so that one whose importance was missed still gets a fair range.
        weight = self._importance + 1e-9 / (self._base[group] ** 2 * len(group))
        rounding = np.bincount(group, weight * slots.busy) / (12 * 4.0**bits)
        noise = np.empty((len(candidates), len(bits)))
        for index, reach in enumerate(candidates):
            beyond = np.minimum((slots.usual_peak - reach[:, group]) / tail, 200)
            unseen = np.where(slots.tail + slots.peak > 0, 2 * tail**2 * np.exp(beyond), 0) * CLIPPING_WEIGHT
            clipped = (unseen + np.maximum(slots.peak - reach[:, group], 0) ** 2).sum(0)
            noise[index] = rounding * reach.sum(0) ** 2 + np.bincount(group, weight * rarity * clipped)
        return noise

    def _largest(self, sides: Array) -> Array:
        largest = np.zeros((2, self._group.max() + 1))
        for side in (0, 1):
            np.maximum.at(largest[side], self._group, sides[side])
        return largest

    def _for_silent(self, network: Network, seen: Array) -> Array:
        """What was always 0 takes the narrowest range beside it, which coarsens no weight."""
        widths = np.ones(len(seen))
        for origin in network.origins:
            groups = self._group[origin.slots]
            widths[groups] = max(min(seen[groups][seen[groups] > 0], default=2.0**-10), LEAST_WIDTH)
        return widths


class _Reader:
    """A convolution's weight noise, as a function of its input channels' widths.

    An output channel's step follows its largest folded weight. An 8-norm stands for that maximum, which makes
    the noise a product of two sums over the channels.
    """

    def __init__(self, layer: Layer, group: Array, base: Array, slots: Slots, importance: Array) -> None:
        weights, x = layer.kernel.weights, layer.kernel.x.slots
        assert weights is not None
        self.layer, self.groups = layer, group[x[0]]
        widths = base[self.groups]
        folded = np.abs(weights).max((1, 2)) * (widths / widths.max()).astype(np.float32)
        largest = folded.max(1)
        self._shares = _eighth_power(np.maximum(folded / np.maximum(largest, 1e-30)[:, None], np.float32(1e-3)))
        self._outputs = importance * (largest.astype(np.float64) * widths.max()) ** 2 / 12
        self._inputs = math.prod(weights.shape[1:3]) * slots.variance[x].mean(0) / widths**2

    def press(self, ratio: Array, bits: int, pressure: Array) -> None:
        """Adds the noise's slopes at these widths, by ratio**8 and by ratio**-2, to `pressure`."""
        norms = np.einsum("oi,i->o", self._shares, _eighth_power(ratio).astype(np.float32)).astype(np.float64)
        norms = np.maximum(norms, 1e-30)
        steps = self._outputs * np.sqrt(np.sqrt(norms)) / 4 ** (max(bits, FEWEST_WEIGHT_BITS) - 1)
        signal, slopes = (self._inputs / ratio**2).sum(), steps / norms / 4
        if slopes.max() > 0:
            by_input = np.einsum("oi,o->i", self._shares, (slopes / slopes.max()).astype(np.float32))
            np.add.at(pressure[0], self.groups, by_input * slopes.max() * signal)
            np.add.at(pressure[1], self.groups, self._inputs * steps.sum())


def _eighth_power(values: Array) -> Array:
    return np.asarray(np.square(np.square(np.square(values))))


def _limits(network: Network, statistics: Statistics, slots: Slots, settings: Quantization) -> Array:
    """By slot: the range that min-max or the percentile gives its whole tensor."""
    limits = np.empty_like(slots.peak)
    for origin in network.origins:
        whole = slots.peak[:, origin.slots].max(1)
        if settings.range == "percentile" and origin.tensor and not origin.function:
            low, high = observed(statistics, origin.tensor).percentiles(settings.percentile)
            kept = np.clip([-low, high], 0, whole)
            whole = kept if kept.sum() > whole.sum() * 1e-6 else whole  # A sparse tensor's percentile is 0.
        limits[:, origin.slots] = whole[:, None]
    return limits
