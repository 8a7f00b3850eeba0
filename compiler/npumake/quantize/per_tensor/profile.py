"""What the per-tensor quantizer knows of one tensor: its channels' values, and how much their errors matter."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from npumake.graph.model import Tensor
from npumake.lowering.network.layers import Function
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Gains, Observed, Statistics
from npumake.quantize.clipping import Clipping
from npumake.quantize.ranges import LEAST_WIDTH
from npumake.quantize.slots import Slots, observed, pooled, slots_from, through
from npumake.quantize.tails import median

_RATIOS = np.exp2(np.arange(-8, 33) / 8)[:, None, None]
"""The reaches tried for a channel, as multiples of its peak and tail."""
_LEAP_IN_SPANS = 0.25
_LEAST_GAIN = 0.02
"""As a share of the tensor's median gain. A few samples may have missed what a channel is for."""


@dataclass(frozen=True)
class TensorProfile:
    seen: Observed
    samples: int
    gains: Gains
    limit: Array = field(default_factory=lambda: np.full(2, np.inf))
    """How far below and above 0 its values matter, or can go at all. Clipping there is harmless."""
    bound: Array = field(default_factory=lambda: np.full(2, np.inf))
    """How far they can go at all."""
    longest_leap: Array | None = None
    """By channel, where the tensor is a function of another that tells."""
    ceiling: float = np.inf
    """Where a Clip ends. Unlike the bound, it stays there whatever the channels' factors."""

    @classmethod
    def of(cls, tensor: Tensor, statistics: Statistics) -> "TensorProfile":
        seen = observed(statistics, tensor.name)
        gains = (statistics.sensitivity or {}).get(tensor.name)
        if gains is None or len(gains.alike) != len(seen.mean):  # It then counts as much as an output does.
            gains = Gains.of(np.full(len(seen.mean), 1 / (seen.power.sum() + 1e-30)))
        return cls(seen, statistics.samples, gains)

    @property
    def axis(self) -> int:
        return self.seen.axis

    @property
    def channels(self) -> int:
        return len(self.seen.mean)

    def along(self, axis: int, channels: int, is_channel: bool) -> "TensorProfile":
        """The same values with their channels on `axis`. Unless those are this profile's own, all are taken alike."""
        if is_channel and channels == self.channels:
            return replace(self, seen=replace(self.seen, axis=axis))
        gains = Gains(*(np.full(channels, each.sum() / channels) for each in self.gains))
        return TensorProfile(replace(pooled(self.seen, channels), axis=axis), self.samples, gains, self.limit)

    def through(self, function: Function, gains: Array) -> "TensorProfile":
        """The profile of a function of these values, with these gains."""
        return TensorProfile(through(self.seen, function), self.samples, Gains.of(gains))

    def within(self, limit: Array) -> "TensorProfile":
        return replace(self, limit=np.minimum(self.limit, limit))

    def bounded(self, bound: Array) -> "TensorProfile":
        return replace(self.within(bound), bound=np.minimum(self.bound, bound))

    @cached_property
    def gain(self) -> Array:
        """By channel: the share of the outputs' power that a noise of variance 1 adds."""
        gain = self.gains.independent
        return np.asarray(gain + _LEAST_GAIN * median(gain) + 1e-9 / (self.seen.power.sum() + 1e-30))

    @cached_property
    def slots(self) -> Slots:
        slots = slots_from(self.seen, self.samples)
        # A channel that its readers amplify more than the others is small by design, and leaps less.
        leap = slots.leap * np.minimum(np.sqrt(median(self.gain) / self.gain), 1)
        return replace(slots, leap=np.minimum(leap, self.spread if self.longest_leap is None else self.longest_leap))

    @property
    def spread(self) -> Array:
        """By channel: how far it may leap. One that no rectifier hides has shown its size, as others have not."""
        low, high = self.seen.lows[0].astype(np.float64), self.seen.highs[0]
        return np.where(low == 0, np.inf, (high - low) * _LEAP_IN_SPANS)

    @cached_property
    def rounding_gain(self) -> Array:
        """The gain for rounding, which leaves zeros exact."""
        return np.asarray(np.maximum(self.gain * np.maximum(self.slots.busy, 0.01), self.gains.rounding))

    @cached_property
    def peak(self) -> Array:
        """By side and channel: how far from 0 the values went that matter."""
        return np.asarray(np.minimum(self.slots.peak, self.limit[:, None]))

    def clipping(self, reach: Array) -> Array:
        """The noise of ranges that reach so far, by side and channel in the last two axes."""
        return np.where(reach >= self.limit[:, None], 0, self._clipping.at(reach))

    @cached_property
    def extent(self) -> Array:
        """By side and channel: the reach of the 8-bit range that each channel would choose for itself."""
        slots = self.slots
        if not self.samples:
            return self.peak
        tried = np.minimum(_RATIOS * (self.peak + slots.tail + slots.leap / 8), self.limit[:, None])
        rounding = self.rounding_gain * (tried + self.peak[::-1]) ** 2 / (12 * 4**8)
        return np.asarray(np.take_along_axis(tried, (rounding + self.clipping(tried)).argmin(0)[None], 0)[0])

    @cached_property
    def _clipping(self) -> Clipping:
        return Clipping(self.slots, self.gain, np.maximum(self.slots.peak.sum(0), LEAST_WIDTH))
