"""Rounds weights to integers, with a scale for each output channel."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from npumake.lowering.network.layers import Kernel, Kind, over_taps
from npumake.numerics import Array, integer_range, integer_type

NEIGHBOUR_CORRELATION = 0.6
"""How alike neighbouring pixels are taken to be."""
MAX_DIFFUSED_TAPS = 81
BLOCK_VALUES = 1 << 17
"""So many float32 values take 512 KiB, which a core's own cache holds."""
CLIPPINGS = np.linspace(1, 0.8, 5, dtype=np.float32)
"""With 4 bits, the shares of its largest weight at which a channel's range may end. Least squares would cut deeper,
but the largest weights matter more than their squares say."""


@dataclass(frozen=True)
class InputMoments:
    """A kernel's input by channel. The moments count steps of the scale, from the zero point."""

    scale: Array
    mean: Array
    variance: Array


@dataclass(frozen=True)
class Rounded:
    integers: Array
    """[output, height, width, input]."""
    scale: Array
    """By output channel: the real value of one step of the accumulator."""
    drift: Array
    """By output channel: the mean error that rounding adds, for the bias to take away."""
    multipliers: Array = field(default_factory=lambda: np.empty((0, 0), np.int8))
    """[output, group of inputs], where the integers are 4-bit ones times these."""


def across(kernel: Kernel, by_channel: Array) -> Array:
    """Reshapes a figure for each input channel to [output or 1, input], so that it broadcasts to the weights."""
    return by_channel.reshape((1, -1) if kernel.kind == Kind.CONV else (-1, 1))


def row_blocks(array: Array) -> list[slice]:
    """Runs of an array's rows that fit the CPU's cache. Several steps on each are quicker than each step on all."""
    rows = max(BLOCK_VALUES * len(array) // max(array.size, 1), 1)
    return [slice(start, start + rows) for start in range(0, len(array), rows)]


def limits(bits: int) -> tuple[int, int]:
    """The least and greatest integer weight.

    They are symmetric, but for 4 bits, where one more level is worth having.
    """
    low, high = integer_range(bits)
    return low if bits == 4 else -high, high


def largest_weights(kernel: Kernel, input_scale: Array) -> Array:
    """The largest weight of each output channel over all the node's taps, with the input's scales folded in."""
    assert kernel.weights is not None
    signed = kernel.filters.furthest if kernel.filters else over_taps(kernel.weights)
    scale = across(kernel, input_scale)
    unit = scale.max(1)
    shares = np.broadcast_to((scale / unit[:, None]).astype(np.float32), signed.shape)
    folded = (signed[rows] * shares[rows] for rows in row_blocks(signed))
    relative = np.concatenate([np.abs(each, out=each).max(1) for each in folded])
    return np.asarray(np.maximum(relative.astype(np.float64), 1e-35) * unit)


def in_steps(kernel: Kernel, input_scale: Array, scale: Array, rows: slice = slice(None)) -> Array:
    """[tap, output, input]: the weights, not yet rounded, that take the stored input to an accumulator of `scale`.

    `rows` picks some of the outputs.
    """
    assert kernel.weights is not None
    weights, folded = kernel.weights[rows], _across_rows(kernel, input_scale, rows)
    unit = folded.max(1, keepdims=True)
    taps = np.moveaxis(weights.reshape(len(weights), -1, weights.shape[3]), 1, 0)
    steps: Array = np.multiply(taps, (folded / unit).astype(np.float32), order="C", dtype=np.float32)
    steps /= (scale[rows, None] / unit).astype(np.float32)
    return steps


def round_weights(kernel: Kernel, source: InputMoments, bits: int) -> Rounded:
    assert kernel.weights is not None
    scale, (_, height, width, _) = largest_weights(kernel, source.scale) / limits(bits)[1], kernel.weights.shape
    integers, drift = np.empty(kernel.weights.shape, integer_type(bits)), np.empty(len(scale))
    for rows in row_blocks(kernel.weights):
        steps = in_steps(kernel, source.scale, scale, rows)
        if bits == 4 and kernel.filters and kernel.filters.taps is None:
            shares = _least_error_clipping(steps, _across_rows(kernel, source.variance, rows), bits)
            scale[rows] *= shares
            steps /= shares[:, None]
        before = steps.sum(0)
        round_in_place(steps, height, width, bits)
        mean = np.broadcast_to(_across_rows(kernel, source.mean, rows).astype(np.float32), before.shape)
        drift[rows] = np.einsum("oi,oi->o", steps.sum(0) - before, mean) * scale[rows]
        integers[rows] = np.moveaxis(steps, 0, 1).reshape(integers[rows].shape)
    return Rounded(integers, scale, drift)


def _across_rows(kernel: Kernel, by_channel: Array, rows: slice) -> Array:
    return across(kernel, by_channel if kernel.kind == Kind.CONV else by_channel[rows])


def round_in_place(steps: Array, height: int, width: int, bits: int) -> None:
    """Rounds weights, given as [tap, ...], so that each tap's neighbours make up for its error."""
    feedback = _feedback(height, width) if 1 < len(steps) <= MAX_DIFFUSED_TAPS else None
    for index, tap in enumerate(steps):
        whole = np.clip(np.rint(tap), *limits(bits))
        if feedback is not None:
            error = tap - whole
            for later in np.flatnonzero(feedback[index]):
                steps[later] += error * feedback[index, later]
        tap[...] = whole


def _least_error_clipping(steps: Array, variance: Array, bits: int) -> Array:
    weight = np.broadcast_to(variance.astype(np.float32) + np.float32(1e-6), steps.shape[1:])
    errors = []
    for share in CLIPPINGS:
        error = np.clip(np.rint(steps / share), *limits(bits)) * share - steps
        errors.append(np.einsum("toi,toi,oi->o", error, error, weight))
    return np.asarray(CLIPPINGS[np.argmin(errors, axis=0)])


@cache
def _feedback(height: int, width: int) -> Array:
    """[tap, later tap]: how much of one tap's rounding error each later one can cancel.

    For pixels whose correlation decays by a factor each step, those are the next in the row and the column.
    """

    def along(size: int) -> Array:
        return np.eye(size) - NEIGHBOUR_CORRELATION * np.eye(size, k=1)

    return np.asarray(np.eye(height * width) - np.kron(along(height), along(width)), np.float32)
