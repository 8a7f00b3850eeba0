"""Rounds a layer's weights one term at a time, and lets the other terms make up for each error.

The first sweep is GPTQ (Frantar et al., 2022), in the form that needs one Cholesky factor and no inverse. Further
sweeps round each term again, given all the others.
"""

import numpy as np
from scipy import linalg

from npumake.numerics import Array

NEIGHBOUR_CORRELATION = 0.7
PRIOR = 0.3
PRIOR_PER_TERM = 2
"""Times the terms for each row. With few rows, most of the correlations seen are chance."""
QUIET_CHANNELS = 0.1
"""The share of the mean energy that each channel is taken to have besides its own, since it may wake on other data."""
FURTHER_SWEEPS = 2
BLOCK = 128
DEEPEST = 6144
"""A longer sum keeps its plain rounding, since its Hessian would take gigabytes. Its bias is still measured."""


def round_jointly(
    weights: Array, inputs: Array, kernel: tuple[int, int], limits: tuple[int, int], units: Array | None = None
) -> Array:
    """The integers that best stand for `weights`, which are [group, output, term].

    `inputs` is [group, row, term], with its mean taken away. The terms run by tap, and then by channel. With
    `units`, which are like `weights`, each integer is its unit times one within the limits.
    """
    hessian = _hessian(inputs, kernel)
    # The last term is rounded first, so the strongest inputs go last: all the others can make up for them.
    order = np.argsort(np.einsum("gii->i", hessian), kind="stable")
    hessian = hessian.take(order, 1).take(order, 2)
    target, feedback = weights.take(order, 2).swapaxes(1, 2).copy(), np.empty_like(hessian)
    for group, square in enumerate(hessian):
        lower = linalg.cholesky(square.T, lower=True, check_finite=False)
        feedback[group] = lower.T / lower.diagonal()[:, None]
    hessian /= np.einsum("gii->gi", hessian)[:, :, None].copy()

    steps = (
        np.broadcast_to(np.float32(1), target.shape)
        if units is None
        else units.take(order, 2).swapaxes(1, 2).astype(np.float32, order="C")
    )
    errors, integers = np.zeros_like(target), np.empty_like(target)
    for coupling in (feedback, *[hessian] * FURTHER_SWEEPS):
        np.einsum("gii->gi", coupling)[...] = 0
        _sweep(target, coupling, integers, errors, limits, steps)
    return np.asarray(integers[:, np.argsort(order)].swapaxes(1, 2))


def _hessian(inputs: Array, kernel: tuple[int, int]) -> Array:
    """What was measured, and a prior in which channels are independent and neighbouring pixels alike.

    GPTQ's diagonal damping would deny that likeness, and then does worse on unseen photos than no fitting at all.
    """
    (groups, rows, terms), taps = inputs.shape, kernel[0] * kernel[1]
    hessian: Array = inputs.swapaxes(1, 2) @ inputs
    within_channels = np.einsum("gacbc->gabc", hessian.reshape(groups, taps, -1, taps, terms // taps))
    energy = np.einsum("gaac->gc", within_channels) / taps
    energy += energy.mean(1, keepdims=True) * QUIET_CHANNELS + 1e-6
    likeness = np.kron(*(linalg.toeplitz(NEIGHBOUR_CORRELATION ** np.arange(size)) for size in kernel))
    within_channels += (PRIOR + PRIOR_PER_TERM * terms / rows) * likeness[:, :, None] * energy[:, None, None]
    return hessian


def _sweep(
    target: Array, coupling: Array, integers: Array, errors: Array, limits: tuple[int, int], units: Array
) -> None:
    """From the last term to the first, rounds each after moving it by `coupling` times the others' errors."""
    for end in range(target.shape[1], 0, -BLOCK):
        block = slice(max(end - BLOCK, 0), end)
        wanted, before = target[:, block] + coupling[:, block] @ errors, errors[:, block].copy()
        changes = np.zeros_like(before)
        for term in reversed(range(block.start, end)):
            local = term - block.start
            nearby = coupling[:, term : term + 1, term + 1 : end] @ changes[:, local + 1 :]
            integers[:, term] = (
                np.clip(np.rint((wanted[:, local] + nearby[:, 0]) / units[:, term]), *limits) * units[:, term]
            )
            errors[:, term] = target[:, term] - integers[:, term]
            changes[:, local] = errors[:, term] - before[:, local]
