"""Chooses the channels' factors that make the predicted noise least.

A larger factor rounds its channel more finely. But it may widen the tensor's range, and it shrinks the weights that
read the channel against their neighbours. With p-norms in place of the largest values, the noise is convex in the
factors' logarithms. Each round moves every factor towards the point where what it gains and what it costs are equal.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from npumake.graph.model import Node
from npumake.numerics import Array, repeated_square
from npumake.quantize.per_tensor.body import FloatBody
from npumake.quantize.per_tensor.channels import Channels
from npumake.quantize.per_tensor.filters import LARGEST, filters_of, largest_over_taps
from npumake.quantize.per_tensor.groups import Group
from npumake.quantize.weights import row_blocks

ROUNDS = 40
RANGE_SQUARINGS, WEIGHT_SQUARINGS = 4, 3
RANGE_NORM, WEIGHT_NORM = 1 << RANGE_SQUARINGS, 1 << WEIGHT_SQUARINGS
ALIKE_ERRORS = 0.03
"""The share of the error of rounded weights that is the same all over a map, after the bias is corrected."""
FACTORS_PER_OCTAVE = 64


@dataclass(frozen=True)
class SlotValues:
    """What the profiles say, by slot."""

    extent: Array
    gain: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, body: FloatBody, channels: Channels) -> "SlotValues":
        rows = np.zeros((5, len(channels.classes)))
        for name, own in channels.own.items():
            profile = body.profiles[name]
            rows[:, own] = *profile.extent, profile.rounding_gain, profile.slots.mean, profile.slots.variance
        return cls(rows[:2], *rows[2:])


class WeightNoise:
    """The noise of one node's rounded weights, as a function of the factors."""

    def __init__(self, body: FloatBody, channels: Channels, values: SlotValues, node: Node, is_shared: bool) -> None:
        filters, result = filters_of(node), body.result_of(node).name
        groups, outputs, taps, inputs = filters.shape
        self._is_shared, self._largest = is_shared, largest_over_taps(filters)
        self.reads = channels.read_by(node).reshape(groups, inputs)
        self.writes = np.broadcast_to(channels.own[result], groups * outputs).reshape(groups, outputs)
        profile = body.profiles[node.output.name]
        gain = profile.gain + ALIKE_ERRORS * profile.gains.alike
        gain = gain if profile.axis == 1 and len(gain) > 1 else np.full(groups * outputs, gain.sum() / self.writes.size)
        self._gain = gain.reshape(groups, outputs) / (12 * LARGEST**2)
        self._variance = taps * (values.variance + 1e-6 * values.mean**2)[self.reads]
        is_free = np.ptp(channels.bounds[:, channels.classes[self.reads]], axis=0).any()
        self.depends_on_factors = is_shared or bool(inputs > 1 and is_free)
        if self.depends_on_factors:
            self._unit = np.maximum(self._largest.max(2), 1e-30).astype(np.float64)
            shares = self._largest / self._unit[..., None]
            self._powers = repeated_square(np.maximum(shares, 1e-6, out=shares), WEIGHT_SQUARINGS, out=shares)

    def at(self, factors: Array) -> float:
        read, written = factors[self.reads], factors[self.writes]
        divisors, blocks = read[:, None].astype(np.float32), row_blocks(self._largest.swapaxes(0, 1))
        steps = np.concatenate([(self._largest[:, rows] / divisors).max(2) for rows in blocks], 1, dtype=np.float64)
        steps = (steps * written).max() / written if self._is_shared else steps
        return float(((self._gain * steps**2).sum(1) * (self._variance * read**2).sum(1)).sum())

    def press(self, factors: Array, up: Array, down: Array) -> None:
        """Add how fast the noise rises, and how fast it falls, with the logarithm of each slot's factor."""
        read, written = factors[self.reads], factors[self.writes]
        signal, inverse = self._variance * read**2, repeated_square(1 / read, WEIGHT_SQUARINGS)
        rows = np.einsum("goi,gi->go", self._powers, inverse)
        norms = rows * repeated_square(self._unit * written, WEIGHT_SQUARINGS)
        shared = np.full_like(norms, norms.sum()) if self._is_shared else norms
        noise = self._gain * shared ** (2 / WEIGHT_NORM) / written**2 * signal.sum(1, keepdims=True)
        by_row = noise.sum() * norms / (shared + 1e-300) if self._is_shared else noise
        np.add.at(up, self.reads, noise.sum(1, keepdims=True) * signal / (signal.sum(1, keepdims=True) + 1e-300))
        np.add.at(down, self.reads, np.einsum("goi,go->gi", self._powers, by_row / rows) * inverse)
        if self._is_shared:
            np.add.at(up, self.writes, by_row)
            np.add.at(down, self.writes, noise)


def equalized(
    channels: Channels,
    values: SlotValues,
    narrow: Sequence[Group],
    wide: Sequence[Group],
    weights: Collection[WeightNoise],
    is_symmetric: bool,
) -> Array:
    """Each slot's factor, where these groups have 8 bits, those have more, and these weights are rounded."""
    classes, (least, most) = channels.classes, np.log(channels.bounds)
    logarithms = np.zeros(len(least))
    if (least == most).all():
        return np.ones(len(classes))
    parts = [np.concatenate([channels.own[each.name] for each in group.origins]) for group in (*narrow, *wide)]
    slots, sizes = np.concatenate(parts), np.array([len(each) for each in parts])
    group, starts = np.repeat(np.arange(len(parts)), sizes), np.cumsum([0, *sizes[:-1]])
    extent = values.extent.take(slots, axis=1)
    extent = extent.max(0, keepdims=True) if is_symmetric else extent
    gain = values.gain[slots] * np.where(group < len(narrow), 1, 2.0**-12) / (12 * 4**8) * (4 if is_symmetric else 1)
    for _ in range(ROUNDS):
        factors, (up, down) = np.exp(logarithms)[classes], np.zeros((2, len(classes)))
        own = factors[slots]
        furthest = np.maximum.reduceat(reach := extent * own, starts, axis=1) + 1e-100
        shares = repeated_square(np.maximum(reach / furthest.repeat(sizes, axis=1), 1e-9), RANGE_SQUARINGS)
        totals = np.add.reduceat(shares, starts, axis=1)
        width = furthest.sum(0)
        down[slots] = noise = gain * (width.repeat(sizes) / own) ** 2
        up[slots] = ((np.add.reduceat(noise, starts) * furthest / width / totals).repeat(sizes, axis=1) * shares).sum(0)
        for each in (each for each in weights if each.depends_on_factors):
            each.press(factors, up, down)
        gains, costs = (np.bincount(classes, each) + 1e-300 for each in (down, up))
        step = np.clip((np.log(gains) - np.log(costs)) / (RANGE_NORM + 2), -1, 1)
        logarithms = np.clip(logarithms + step, least, most)
    octaves = np.floor(logarithms / np.log(2) * FACTORS_PER_OCTAVE + 1e-9) / FACTORS_PER_OCTAVE
    return np.asarray(np.clip(np.exp2(octaves), *channels.bounds)[classes])
