"""Rounds a layer's weights one term at a time, and lets the terms that remain make up for each error.

This is the method of GPTQ (Frantar et al., 2022), in the form that needs one Cholesky factor and no inverse.
"""

import numpy as np

from npumake.numerics import Array

DAMPING = 0.01
DAMPING_PER_TERM = 0.5
"""Times the terms for each row. With few rows, most of the correlations seen are chance."""
BLOCK = 128


def round_jointly(weights: Array, inputs: Array, shortfall: Array, limits: tuple[int, int]) -> Array:
    """The integers W that best make `inputs` @ W.T equal `inputs` @ `weights`.T + `shortfall`.

    `weights` is [group, output, term], `inputs` is [group, row, term] with its mean taken away, and `shortfall` is
    [group, row, output].
    """
    rows, terms = inputs.shape[1:]
    hessian = (inputs.swapaxes(1, 2) @ inputs).astype(np.float64)
    energy = np.einsum("gii->gi", hessian)
    energy += energy * DAMPING_PER_TERM * terms / rows + energy.mean(1, keepdims=True) * DAMPING + 1e-6
    target = weights.swapaxes(1, 2) + np.linalg.solve(hessian, inputs.swapaxes(1, 2) @ shortfall)
    # The last term is rounded first, so the strongest inputs go last: all the others can make up for them.
    order = np.argsort(energy.sum(0), kind="stable")
    factor = np.linalg.cholesky(hessian[:, order[:, None], order])
    feedback = (factor / np.einsum("gii->gi", factor)[:, None]).astype(np.float32).swapaxes(1, 2)

    target = target[:, order].astype(np.float32)
    errors, integers = np.zeros_like(target), np.empty_like(target)
    for end in range(terms, 0, -BLOCK):
        start = max(end - BLOCK, 0)
        wanted = target[:, start:end] + feedback[:, start:end, end:] @ errors[:, end:]
        for term in reversed(range(start, end)):
            nearby = feedback[:, term : term + 1, term + 1 : end] @ errors[:, term + 1 : end]
            integers[:, term] = np.clip(np.rint(wanted[:, term - start] + nearby[:, 0]), *limits)
            errors[:, term] = target[:, term] - integers[:, term]
    return np.asarray(integers[:, np.argsort(order)].swapaxes(1, 2))
