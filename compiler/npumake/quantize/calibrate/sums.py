"""Sums of floats that come out the same, bit for bit, in any order and any grouping.

Each term is cut into 32-bit digits at fixed powers of 2, and the digits are added as integers. A sum keeps the two
highest places that any of its terms reached, so it is good to 2**-32 of its largest term.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npumake.numerics import Array

_DIGIT_BITS = 32
_LOWEST_PLACE = -8


class Sums(NamedTuple):
    place: Array
    """`high` counts units of 2**(32 * place), and `low` those of the place below."""
    high: Array
    low: Array

    @classmethod
    def of(cls, terms: Sequence[Array]) -> "Sums":
        """The sums of a few arrays of finite terms. Their digits add up exactly in float64."""
        largest = np.full(terms[0].shape, 1e-300)
        for each in terms:
            np.maximum(largest, np.abs(each), out=largest)
        place = np.maximum(np.frexp(largest)[1] - 1 >> 5, _LOWEST_PLACE)
        unit, (high, low, scaled, digit) = _UNITS[-place], np.zeros((4, *place.shape))
        for each in terms:
            high += np.trunc(np.multiply(each, unit, out=scaled), out=digit)
            scaled -= digit
            low += np.trunc(np.multiply(scaled, 2.0**_DIGIT_BITS, out=scaled), out=digit)
        return cls(place.astype(np.int8), high.astype(np.int64), low.astype(np.int64))

    def plus(self, other: "Sums") -> "Sums":
        first, second = self.place - other.place, other.place - self.place
        high = self.high * (first >= 0) + other.high * (second >= 0)
        low = (
            self.low * (first >= 0)
            + other.low * (second >= 0)
            + self.high * (first == -1)
            + other.high * (second == -1)
        )
        return Sums(np.maximum(self.place, other.place), high, low)

    def values(self) -> Array:
        return np.asarray((self.high + self.low / 2.0**_DIGIT_BITS) * _UNITS[self.place])


_UNITS = np.ldexp(1.0, _DIGIT_BITS * np.r_[0:16, -16:0])
"""By place, a negative one counting from the end."""
