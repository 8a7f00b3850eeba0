"""Predicts, from the samples' largest values in each channel, how far the values of other samples will reach.

Two laws describe what lies beyond a channel's peak. Most samples pass it by little, in an exponential *tail* that the
spacing of the peaks measures. But a channel that is rarely active, as many are behind a rectifier, says little about
itself: on a photo that holds its feature it *leaps* to the level of the tensor's other channels.
"""

import numpy as np

from npumake.numerics import Array

FEW_SAMPLES = 4
ASSUMED_TAIL = 0.15
"""With too few samples to measure it: the tail's length, as a share of the way from the mean to the peak."""
SHORTEST_LEAP = 0.2
"""As a share of the tensor's peak. The samples may have shown no long leap, and others still make one."""
LEAST_LEAPING = 0.1
"""The share of a tensor's silent channels that leap within as many samples as were seen, at the least."""


def median(values: Array) -> Array:
    """The median along the first axis. NumPy's own takes several times as long on so few values."""
    ordered = np.sort(values, axis=0)
    return np.asarray((ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2)


def tail_of(peaks: Array, mean: Array) -> Array:
    """Peak, usual peak and tail. In an exponential tail the i-th gap between peaks averages 1/i of its length.

    `peaks` is [rank, channel], the largest first.
    """
    ranks = np.arange(1, len(peaks) + 1)[:, None]
    reach = np.maximum(median(peaks) - mean, 0) if len(peaks) >= FEW_SAMPLES else peaks[0] - mean
    tail = ASSUMED_TAIL * np.maximum(reach, 0)
    if len(peaks) >= FEW_SAMPLES:
        own = median(-np.diff(peaks, axis=0) * ranks[:-1]) / np.log(2)
        live = reach > 0
        # Seven gaps are a noisy measure, so the other channels have half the say.
        tail = (own + (median(own[live] / reach[live]) if live.any() else 0) * reach) / 2
    if (peaks[0] > 0).any():  # A channel that seldom or never fired may yet fire like the others.
        tail = np.where(peaks[-1] == 0, np.maximum(tail, median(tail[peaks[0] > 0])), tail)
    usual = median(peaks + tail * np.log(ranks))
    return np.stack([np.maximum(peaks[0], 0), np.minimum(usual, peaks[0] + tail), tail])


def leaps_of(peaks: Array) -> Array:
    """For each channel, the mean length of a leap past its peak, and the chance of one in as many samples again.

    Each channel's range is judged on a sample that did not set it: without the sample that gave its peak, it would
    have been passed by the gap to its second peak. The gaps of the tensor's rarely active channels, as they look
    without that sample, are fitted by an exponential law through their second and third moments.
    """
    peaks = np.maximum(peaks, 0)
    if len(peaks) < 2 or (top := peaks[0].max()) == 0:
        return np.zeros((2, peaks.shape[1]))
    gaps, weights = (peaks[0] - peaks[1]) / top, _rareness(peaks[1:], top) + 1e-9
    second, third = (np.average(gaps**power, weights=weights) for power in (2, 3))
    # Few channels leap, and the longest of the gaps sets the fit, so it is taken at half.
    length = max(third / (6 * second + 1e-30), SHORTEST_LEAP)
    chance = max(second / (8 * length**2) / weights.mean(), LEAST_LEAPING)
    rareness = _rareness(peaks, top)
    # A channel whose peaks are nearly alike has shown its own size, however far below the tensor's that is.
    own_limit = peaks[0] * (np.maximum(peaks[0] / (peaks[-1] + top * 1e-12) - 1, 0) ** 3) / 2
    lengths = np.minimum(length * top * rareness, np.where(peaks[-1] > 0, own_limit, np.inf))
    return np.stack([lengths, np.minimum(chance * rareness, 1)])


def _rareness(peaks: Array, top: float) -> Array:
    """How rarely each channel is active: from 0 if its peaks are all alike, to 1 if few samples move it at all."""
    return np.asarray((1 - peaks[-1] / (peaks[0] + top * 1e-9)) ** 2)
