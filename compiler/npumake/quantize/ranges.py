"""Chooses every activation's range, to make the predicted noise at the outputs least.

A wide range rounds coarsely and a narrow one clips. A channel's scale is also folded into the weights that read it,
where a wide range coarsens the other channels' weights. All three are weighed, for each group of slots.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npumake.config.settings import Quantization
from npumake.data.parallel import ordered_map
from npumake.lowering.network.layers import ROW_KINDS, Kind, Layer, Network
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.clipping import Clipping
from npumake.quantize.importance import Importance
from npumake.quantize.slots import Slots, observed
from npumake.quantize.ties import Ties
from npumake.quantize.weight_pressure import WeightReader, clusters_of
from npumake.quantize.weights import row_blocks

RATIOS = np.exp2(np.concatenate([np.arange(-32, -8, 4), np.arange(-8, 16), np.arange(16, 65, 3)]) / 8)
"""The widths tried, as multiples of what was seen. A fixed set keeps the choice the same on every CPU."""
_EVERY_CANDIDATE = np.arange(len(RATIOS))[:, None]
SIDE_HEADROOM = 2
"""How far a 16-bit range goes on each side, at the least, as a multiple of what was seen there."""
LEAST_WIDTH = 1e-24


@dataclass(frozen=True)
class Ranges:
    """The chosen range of each group of slots, and its predicted noise."""

    reach: Array
    """How far below and above 0 the range goes."""
    noise: Array
    """The predicted share of the outputs' power that rounding and clipping add."""


@dataclass(frozen=True)
class _Candidates:
    reach: Array
    """[side, candidate, group]."""
    clipping: Array
    """[candidate, group]: the noise of what each one clips."""

    def take(self, places: Array) -> tuple[Array, Array]:
        return self.reach.reshape(2, -1).take(places, axis=1), self.clipping.take(places)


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
        threads: int,
    ) -> None:
        """`headroom` is the least width of a 16-bit range, as a multiple of what was seen."""
        self._headroom, self._threads = headroom, threads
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
        self._wide = self._narrow = self._with_clipping(candidates)
        if settings.range != "mse":  # Its limits are for 8 bits alone.
            limits = self._largest(_limits(network, statistics, slots, settings))
            limited = np.where(
                limits.sum(0) == 0, candidates, np.clip(candidates, np.minimum(self._peak, limits), limits)
            )
            self._narrow = self._with_clipping(limited)
        self._spare_reach = self._largest(_spare_reach(network, slots, headroom, damping))

        def reader(layer: Layer) -> WeightReader:
            return WeightReader(layer, ties.group, self._base, slots, importance.accumulators[layer])

        readers = [*ordered_map(reader, (x for x in network.layers if x.kernel.kind == Kind.CONV), threads)]
        self._clusters = clusters_of(readers, len(self._base), self._candidates_of)

    def unclipped(self) -> Ranges:
        """Ranges that cover every peak, for statistics that are only bounds and say nothing of where the values lie."""
        return Ranges(np.where(self._peak.any(0), self._peak, self._base / 2), np.zeros(len(self._base)))

    def run(self, bits: Array, weight_bits: Mapping[Layer, int]) -> Ranges:
        """Chooses the ranges, given the bits of each group of slots and of each layer's weights."""
        is_wide = bits > 8
        choice, is_spare = np.where(is_wide, *self._choices_alone), is_wide.copy()
        settled = ordered_map(lambda each: each.choice(is_wide, weight_bits), self._clusters, self._threads)
        for cluster, own in zip(self._clusters, settled, strict=True):
            choice[cluster.groups] = own
            for reader in cluster.readers:  # Its narrow weights have settled the widths that suit them.
                is_spare[reader.groups] &= weight_bits[reader.layer] > 8
        reach, noise = self._at(choice[None], np.arange(len(bits)), is_wide)
        least = np.where(is_spare, self._spare_reach, is_wide * SIDE_HEADROOM * self._peak)
        return Ranges(np.maximum(reach[:, 0], least), noise[0])

    @cached_property
    def _choices_alone(self) -> list[Array]:
        """Each group's best candidate at 16 bits and at 8, were no weights to read it."""
        groups = np.arange(len(self._base))
        blocks = [groups[rows] for rows in row_blocks(self._wide.clipping.T)]
        return [
            np.concatenate([self._at(_EVERY_CANDIDATE, each, np.array(is_wide))[1].argmin(0) for each in blocks])
            for is_wide in (True, False)
        ]

    def _candidates_of(self, groups: Array, is_wide: Array) -> tuple[Array, Array, Array]:
        reach, noise = self._at(_EVERY_CANDIDATE, groups, is_wide)
        ratio = np.maximum((reach[0] + reach[1]) / self._base[groups], RATIOS[0] / 16)
        return noise, ratio, np.searchsorted(RATIOS, np.where(is_wide, self._headroom, 1))

    def _at(self, choices: Array, groups: Array, is_wide: Array) -> tuple[Array, Array]:
        """The reach by side, and the noise, of the candidates that `choices` names in each of its rows."""
        places = choices * len(self._base) + groups
        reach, clipping = self._wide.take(places)
        if self._narrow is not self._wide:
            limited_reach, limited_clipping = self._narrow.take(places)
            reach, clipping = np.where(is_wide, reach, limited_reach), np.where(is_wide, clipping, limited_clipping)
        noise = self._rounding[groups] / (12 * 4.0 ** np.where(is_wide, 16, 8)) * (reach[0] + reach[1]) ** 2 + clipping
        return reach, np.where((RATIOS[choices] < self._headroom) & is_wide, np.inf, noise)

    def _with_clipping(self, candidates: Array) -> _Candidates:
        group = self._group
        clipping = Clipping(self._slots, self._weight, self._base[group])

        def noise(reach: Array) -> Array:
            return np.bincount(group, clipping.at(reach.take(group, axis=1)).sum(0))

        noises = np.array([*ordered_map(noise, candidates, self._threads)])
        return _Candidates(np.ascontiguousarray(candidates.swapaxes(0, 1)), noises)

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
