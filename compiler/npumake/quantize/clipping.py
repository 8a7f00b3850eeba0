"""Predicts the noise of ending a range short of what other samples will reach."""

import numpy as np

from npumake.numerics import Array
from npumake.quantize.slots import Slots

CLIPPING_WEIGHT = 8
"""Peaks come in patches and mark what matters, so clipping harms more than its mean square says."""
LEAP_WEIGHT = 10
"""A leap can cover a channel's whole map, whose errors then add up alike, and it ruins one sample at a stroke."""


class Clipping:
    def __init__(self, slots: Slots, importance: Array, width: Array) -> None:
        """`importance` weighs each slot's noise, and `width` is about as wide as its range will be."""
        self._slots, self._tail = slots, slots.tail + width * 1e-4
        self._weight = importance * np.where(slots.rarity > 0, slots.rarity, 1)  # Constants are not to be clipped.
        self._at_peak = np.where(slots.tail + slots.peak > 0, 2 * self._tail**2, 0) * CLIPPING_WEIGHT
        self._leap = slots.leap + 1e-300
        self._at_leap = importance * slots.leap_chance * 2 * slots.leap**2 * LEAP_WEIGHT

    @np.errstate(over="ignore")
    def at(self, reach: Array) -> Array:
        """The noise of ranges that reach so far from 0. Both are by side and slot, in their last two axes."""
        slots = self._slots
        unseen = self._at_peak * _growth((slots.usual_peak - reach) / self._tail, 80)
        beyond = slots.peak - reach
        tails = self._weight * (unseen + np.maximum(beyond, 0) ** 2)
        return np.asarray(tails + self._at_leap * _growth(beyond / self._leap, 1))


def _growth(exponents: Array, most: float) -> Array:
    """Powers of e, in float32, for which NumPy has vector code. Those that would underflow are as good as 0."""
    return np.asarray(np.exp(np.clip(exponents, -80, most, out=exponents), dtype=np.float32))
