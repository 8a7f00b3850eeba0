"""Confidence intervals of scores."""

import math

import numpy as np

from npumake.numerics import Array

CONFIDENCE = 0.95


def interval(centre: float, estimates: Array, trials: int | None = None) -> tuple[float, float] | None:
    """Student's interval around a figure, from independent `estimates` of it. None if there are fewer than two.

    A few hits and misses may show no spread at all. So for a score that counts `trials` of them, one more is supposed
    to go each way, as in Bonett and Price's interval for paired proportions.
    """
    from scipy.special import stdtrit

    estimates = estimates[np.isfinite(estimates)]
    if (count := len(estimates)) < 2:
        return None
    unseen = 2 * (100 / (trials + 2)) ** 2 if trials else 0
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * math.sqrt(estimates.var(ddof=1) / count + unseen)
    return centre - margin, centre + margin
