"""How the weights that read a channel bear on its range.

A channel's scale is folded into the weights that read it, where a wide range coarsens the other channels' weights. So
the ranges of all that one convolution reads are chosen together, and with them all that shares a scale with those.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npumake.lowering.network.layers import Layer, over_taps
from npumake.numerics import Array, repeated_square
from npumake.quantize.slots import Slots
from npumake.quantize.ties import components
from npumake.quantize.weights import row_blocks

ROUNDS = 8
FEWEST_WEIGHT_BITS = 6
"""Coarser weights press no harder. Much of their noise is rounded away later, and none of the activations' is."""

Candidates = Callable[[Array, Array], tuple[Array, Array, Array]]
"""From groups and which of them are wide, to their candidates' own noise and relative width, as [candidate, group],
and the candidate that each starts from."""


class WeightReader:
    """A convolution's weight noise, as a function of its input channels' widths.

    An output channel's step follows its largest folded weight. An 8-norm stands for that maximum, which makes
    the noise a product of two sums over the channels.
    """

    def __init__(self, layer: Layer, group: Array, base: Array, slots: Slots, importance: Array) -> None:
        weights, x = layer.kernel.weights, layer.kernel.x.slots
        assert weights is not None
        self.layer, self.groups = layer, group[x[0]]
        widths = base[self.groups]
        relative, largest = (widths / widths.max()).astype(np.float32), np.empty(len(weights), np.float32)
        self._shares = np.empty((len(weights), len(widths)), np.float32)
        for rows in row_blocks(weights):
            folded = np.multiply(over_taps(weights[rows]), relative, out=self._shares[rows])
            largest[rows] = folded.max(1)
            folded /= np.maximum(largest[rows], 1e-30)[:, None]
            repeated_square(np.maximum(folded, np.float32(1e-3), out=folded), 3, out=folded)
        self._outputs = importance * (largest.astype(np.float64) * widths.max()) ** 2 / 12
        self._inputs = math.prod(weights.shape[1:3]) * slots.variance[x].mean(0) / widths**2
        self._slopes_at: dict[tuple[bytes, int], tuple[Array, Array] | None] = {}

    def slopes(self, ratio: Array, bits: int) -> tuple[Array, Array] | None:
        """The noise's slopes at these widths, by ratio**8 and by ratio**-2, unless it has none."""
        known = ratio.tobytes(), bits
        if known not in self._slopes_at:  # Most readers settle early, and alike in each plan.
            self._slopes_at[known] = self._slopes(ratio, bits)
        return self._slopes_at[known]

    def _slopes(self, ratio: Array, bits: int) -> tuple[Array, Array] | None:
        norms = np.einsum("oi,i->o", self._shares, repeated_square(ratio, 3).astype(np.float32)).astype(np.float64)
        norms = np.maximum(norms, 1e-30)
        steps = self._outputs * np.sqrt(np.sqrt(norms)) / 4 ** (max(bits, FEWEST_WEIGHT_BITS) - 1)
        signal, slopes = (self._inputs / ratio**2).sum(), steps / norms / 4
        if not slopes.max() > 0:
            return None
        by_input = np.einsum("oi,o->i", self._shares, (slopes / slopes.max()).astype(np.float32))
        return by_input * slopes.max() * signal, self._inputs * steps.sum()


class ReaderCluster:
    """Groups of slots whose ranges depend on one another's, and on no others', with the weights that read them."""

    def __init__(self, readers: Sequence[WeightReader], candidates: Candidates) -> None:
        self.readers, self._candidates = readers, candidates
        self.groups = np.unique(np.concatenate([reader.groups for reader in readers]))
        self._places = [np.searchsorted(self.groups, reader.groups) for reader in readers]
        self._choices: dict[tuple[bytes, tuple[int, ...]], Array] = {}

    def choice(self, is_wide: Array, weight_bits: Mapping[Layer, int]) -> Array:
        """The best candidate of each of its groups. `is_wide` is by group of the whole network."""
        own, bits = is_wide[self.groups], tuple(weight_bits[reader.layer] for reader in self.readers)
        if (known := (own.tobytes(), bits)) not in self._choices:  # One plan differs from the last in few clusters.
            self._choices[known] = self._settled(own, bits)
        return self._choices[known]

    def _settled(self, is_wide: Array, weight_bits: Sequence[int]) -> Array:
        """Chooses again and again, under the pressure that the last choice gives."""
        noise, ratio, choice = self._candidates(self.groups, is_wide)
        base, ratios = np.ascontiguousarray(noise.T), np.ascontiguousarray(ratio.T)
        steep, inverse, (costs, term) = repeated_square(ratios, 3), 1 / ratios**2, np.empty((2, *base.shape))
        for _ in range(ROUNDS):
            pressure = np.zeros((2, len(choice)))
            for reader, places, bits in zip(self.readers, self._places, weight_bits, strict=True):
                if slopes := reader.slopes(ratios[places, choice[places]], bits):
                    np.add.at(pressure[0], places, slopes[0])
                    np.add.at(pressure[1], places, slopes[1])
            np.add(base, np.multiply(pressure[0, :, None], steep, out=costs), out=costs)
            costs += np.multiply(pressure[1, :, None], inverse, out=term)
            if np.array_equal(best := costs.argmin(1), choice):
                break
            choice = best
        return choice


def clusters_of(readers: Sequence[WeightReader], group_count: int, candidates: Candidates) -> list[ReaderCluster]:
    labels, members = components(group_count, [reader.groups[:, None] for reader in readers]), defaultdict(list)
    for reader in readers:
        members[labels[reader.groups[0]]].append(reader)
    return [ReaderCluster(each, candidates) for each in members.values()]
