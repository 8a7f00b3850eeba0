"""What is known of the numbers in each slot: their range, their moments, and how far unseen ones may reach."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from npumake.errors import NpumakeError
from npumake.lowering.network.layers import Constant, Function, Kind, Network, Origin
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Observed, Statistics
from npumake.quantize.tails import leaps_of, tail_of


@dataclass(frozen=True)
class Slots:
    """The statistics of every slot, a column for each. Two rows are the lower and upper side, as distances from 0."""

    peak: Array
    """The furthest value seen."""
    usual_peak: Array
    """Where the peak would be without freak values."""
    tail: Array
    """Beyond the usual peak, values thin out by e over this distance."""
    leap: Array
    """The mean length by which a rarely active channel leaps past its peak."""
    leap_chance: Array
    """The share of samples in which it does."""
    rarity: Array
    """The share of values that lie beyond the usual peak."""
    mean: Array
    power: Array

    @cached_property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.power - self.mean**2, 0))

    @property
    def busy(self) -> Array:
        """An estimate of the share of values that are not 0. It is exact for a half-normal distribution."""
        one_sided = (self.peak == 0).any(0)
        return np.where(one_sided, np.minimum(np.pi / 2 * self.mean**2 / (self.power + 1e-300), 1), 1)


def slots_of(network: Network, statistics: Statistics) -> Slots:
    parts = [_from_origin(origin, statistics) for origin in network.origins]
    slots = Slots(*(np.concatenate([getattr(part, f.name) for part in parts], axis=-1) for f in fields(Slots)))
    for constant in network.constants:
        _include(slots, constant)
    masks = mask_slots(network)
    # A mask's lower end is fixed, not calibrated, and would stretch any tail that is measured from the mean.
    for moment in (slots.peak[0], *slots.tail, *slots.leap, slots.mean, slots.power):
        moment[masks] = 0
    slots.usual_peak[:, masks] = slots.peak[:, masks]
    return slots


def mask_slots(network: Network) -> Array:
    found = np.zeros(network.slot_count, bool)
    for kernel in (layer.kernel for layer in network.layers):
        if kernel.kind == Kind.SOFTMAX and kernel.other:
            found[kernel.other.slots] = True
    return found


def observed(statistics: Statistics, tensor: str) -> Observed:
    try:
        return statistics.tensors[tensor]
    except KeyError:
        raise NpumakeError(f'the statistics do not cover the tensor "{tensor}"\n  calibrate this model again') from None


def spread(seen: Observed) -> Array:
    """Equally likely values of each channel, as [point, channel], were it normal within its range."""
    deviations = np.array([-1.86, -1.15, -0.67, -0.32, 0, 0.32, 0.67, 1.15, 1.86])[:, None]
    deviation = np.sqrt(np.maximum(seen.power - seen.mean**2, 0))
    return np.asarray(np.clip(seen.mean + deviations * deviation, seen.lows[0], seen.highs[0]))


def _from_origin(origin: Origin, statistics: Statistics) -> Slots:
    count = len(origin.slots)
    if origin.tensor is None:
        return Slots(*np.zeros((5, 2, count)), *np.zeros((3, count)))
    seen = observed(statistics, origin.tensor)
    if (seen.axis, len(seen.mean)) != (origin.axis, count):
        seen = pooled(seen, count)
    if origin.function:
        seen = through(seen, origin.function)
    return slots_from(seen, statistics.samples, origin.overshoot)


def slots_from(seen: Observed, samples: int, overshoot: float = 0) -> Slots:
    """A slot for each channel of one tensor. `overshoot` widens what was seen by that share of its range."""
    lows, highs = seen.lows.astype(np.float64), seen.highs.astype(np.float64)
    if overshoot:
        lows, highs = lows - overshoot * (highs - lows), highs + overshoot * (highs - lows)
    peak, usual_peak, tail = np.stack([tail_of(-lows, -seen.mean), tail_of(highs, seen.mean)], axis=1)
    (leap, chance), samples = np.stack([leaps_of(-lows), leaps_of(highs)], axis=1), max(samples, 1)
    rarity = np.full(len(seen.mean), 1 / (samples * seen.positions))
    return Slots(peak, usual_peak, tail, leap, chance / samples, rarity, seen.mean, seen.power)


def pooled(seen: Observed, count: int) -> Observed:
    """The whole tensor's statistics, for each of `count` channels along some other axis."""
    highs, lows = (np.repeat(a[:, None], count, 1) for a in (seen.highs.max(1), seen.lows.min(1)))
    mean, power = (np.full(count, moment.mean()) for moment in (seen.mean, seen.power))
    return replace(seen, positions=seen.positions * len(seen.mean), highs=highs, lows=lows, mean=mean, power=power)


def through(seen: Observed, function: Function) -> Observed:
    def finite(values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.nan_to_num(function(values), nan=0, posinf=0, neginf=0))

    reached = finite(np.linspace(seen.lows.astype(np.float64), seen.highs, 33))
    typical = finite(spread(seen))
    highs, lows = -np.sort(-reached.max(0), axis=0), np.sort(reached.min(0), axis=0)
    return replace(seen, highs=highs, lows=lows, mean=typical.mean(0), power=np.square(typical).mean(0))


def _include(slots: Slots, constant: Constant) -> None:
    """Adds a constant to the statistics. Its own slots take its figures; borrowed ones only widen to hold it."""
    ids = constant.value.slots
    axes = tuple(axis for axis, size in enumerate(ids.shape) if size == 1)
    data = constant.data.astype(np.float64)
    for side, extreme in enumerate((-data.min(axes, keepdims=True), data.max(axes, keepdims=True))):
        np.maximum.at(slots.peak[side], ids, extreme)
        np.maximum.at(slots.usual_peak[side], ids, extreme)
    own = slots.rarity[ids] == 0
    slots.mean[ids[own]] = data.mean(axes, keepdims=True)[own]
    slots.power[ids[own]] = np.square(data).mean(axes, keepdims=True)[own]
