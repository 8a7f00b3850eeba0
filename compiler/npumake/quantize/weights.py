"""Rounds weights to integers, with a scale for each output channel."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from npumake.numerics import Array, integer_type

NEIGHBOUR_CORRELATION = 0.6
"""How alike neighbouring pixels are taken to be."""
MAX_DIFFUSED_TAPS = 81


@dataclass(frozen=True)
class Rounded:
    integers: Array
    """[output, height, width, input]."""
    scale: Array
    """By output channel: the real value of one step of the accumulator."""
    drift: Array
    """By output channel: the mean error that rounding adds, for the bias to take away."""


def round_weights(weights: Array, input_scale: Array, input_mean: Array, bits: int) -> Rounded:
    """`input_scale` and `input_mean` are [output or 1, input]. The scale is folded into the weights."""
    outputs, height, width, inputs = weights.shape
    unit = input_scale.max(1, keepdims=True)
    taps = np.moveaxis(weights.reshape(outputs, -1, inputs), 1, 0)
    steps = np.multiply(taps, (input_scale / unit).astype(np.float32), order="C", dtype=np.float32)
    limit = (1 << bits - 1) - 1
    largest = np.maximum(steps.max((0, 2)), -steps.min((0, 2)))
    scale = np.where(largest > 1e-35, largest, np.float32(1e-35)) / np.float32(limit)
    steps /= scale[:, None]

    before = steps.sum(0)
    feedback = _feedback(height, width) if 1 < len(steps) <= MAX_DIFFUSED_TAPS else None
    for index, tap in enumerate(steps):
        whole = np.clip(np.rint(tap), -limit, limit)
        if feedback is not None:
            error = tap - whole
            for later in np.flatnonzero(feedback[index]):
                steps[later] += error * feedback[index, later]
        tap[...] = whole
    accumulator_scale = scale.astype(np.float64) * unit[:, 0]
    mean_steps = np.broadcast_to((input_mean / input_scale).astype(np.float32), before.shape)
    drift = np.einsum("oi,oi->o", steps.sum(0) - before, mean_steps) * accumulator_scale
    integers = np.moveaxis(steps, 0, 1).astype(integer_type(bits), order="C").reshape(weights.shape)
    return Rounded(integers, accumulator_scale, drift)


@cache
def _feedback(height: int, width: int) -> Array:
    """[tap, later tap]: how much of one tap's rounding error each later one can cancel.

    For pixels whose correlation decays by a factor each step, those are the next in the row and the column.
    """

    def along(size: int) -> Array:
        return np.eye(size) - NEIGHBOUR_CORRELATION * np.eye(size, k=1)

    return np.asarray(np.eye(height * width) - np.kron(along(height), along(width)), np.float32)
