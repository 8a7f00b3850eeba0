"""Rounds a layer's weights one term at a time, and lets the terms that remain make up for each error.

This is the method of GPTQ (Frantar et al., 2022), in the form that needs one Cholesky factor and no inverse.
"""

import numpy as np
from scipy import linalg

from npumake.numerics import Array

DAMPING = 0.01
DAMPING_PER_TERM = 0.5
"""Times the terms for each row. With few rows, most of the correlations seen are chance."""
BLOCK = 128
ALPHA = 0
PASSES = 2


def round_jointly(weights: Array, inputs: Array, shortfall: Array, limits: tuple[int, int]) -> Array:
    """The integers W that best make `inputs` @ W.T equal `inputs` @ `weights`.T + `shortfall`.

    `weights` is [group, output, term], `inputs` is [group, row, term] with its mean taken away, and `shortfall` is
    [group, row, output].
    """
    rows, terms = inputs.shape[1:]
    # The last term is rounded first, so the strongest inputs go last: all the others can make up for them.
    order = np.argsort(np.einsum("grt,grt->t", inputs, inputs), kind="stable")
    inputs = inputs.take(order, 2)
    hessian = inputs.swapaxes(1, 2) @ inputs
    energy = np.einsum("gii->gi", hessian)
    energy += energy * DAMPING_PER_TERM * terms / rows + energy.mean(1, keepdims=True) * DAMPING + 1e-6
    target, feedback = weights.take(order, 2).swapaxes(1, 2).copy(), np.empty_like(hessian)
    for group, square in enumerate(hessian):
        lower = linalg.cholesky(square.T, lower=True, check_finite=False)
        if ALPHA:
            target[group] += ALPHA * linalg.cho_solve(
                (lower, True), inputs[group].T @ shortfall[group], check_finite=False
            )
        feedback[group] = lower.T / lower.diagonal()[:, None]

    errors, integers = np.zeros_like(target), np.empty_like(target)
    for coupling in (feedback, *[hessian / energy[:, :, None]] * PASSES):
        np.einsum("gii->gi", coupling)[...] = 0
        _sweep(target, coupling, integers, errors, limits)
    return np.asarray(integers[:, np.argsort(order)].swapaxes(1, 2))


def _sweep(target: Array, coupling: Array, integers: Array, errors: Array, limits: tuple[int, int]) -> None:
    """From the last term to the first, rounds each after moving it by `coupling` times the others' errors."""
    for end in range(target.shape[1], 0, -BLOCK):
        block = slice(max(end - BLOCK, 0), end)
        wanted, before = target[:, block] + coupling[:, block] @ errors, errors[:, block].copy()
        changes = np.zeros_like(before)
        for term in reversed(range(block.start, end)):
            local = term - block.start
            nearby = coupling[:, term : term + 1, term + 1 : end] @ changes[:, local + 1 :]
            integers[:, term] = np.clip(np.rint(wanted[:, local] + nearby[:, 0]), *limits)
            errors[:, term] = target[:, term] - integers[:, term]
            changes[:, local] = errors[:, term] - before[:, local]
