"""Statistics for an already quantized model, from its own scales in place of samples."""

import hashlib
from collections.abc import Mapping

import numpy as np

from npumake.graph.model import Tensor
from npumake.lowering.intervals import Interval
from npumake.quantize.calibrate.statistics import Observed, Statistics


def derived_statistics(intervals: Mapping[Tensor, Interval]) -> Statistics:
    return Statistics(
        {t.name: _evenly_spread(t, each) for t, each in intervals.items()}, 0, hashlib.sha256().hexdigest()
    )


def _evenly_spread(tensor: Tensor, interval: Interval) -> Observed:
    """Statistics for values spread evenly over `interval`, as one channel. Only the ends bear on a scale."""
    low, high = np.array(interval[:2]).reshape(2, 1)
    highs, lows = (np.array([end], np.float32) for end in (high, low))
    mean, power = (low + high) / 2, (low**2 + low * high + high**2) / 3
    return Observed(0, max(tensor.size, 1), highs, lows, mean, power, np.empty(0, np.uint16), np.empty(0, np.int64))
