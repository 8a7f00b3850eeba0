"""Samples that are run together make a shard, whose tally a later calibration can use in place of running them."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from npumake.numerics import Array
from npumake.quantize.calibrate.observer import SampleStatistics
from npumake.quantize.calibrate.sums import Sums
from npumake.quantize.calibrate.tally import Tally, histogram, load_tally, save_tally

SMALLEST_SHARD = 16
MOST_SHARDS = 16
"""A shard is as large on disk as the statistics, so one calibration writes no more than this many."""
SAMPLES_BINNED_AT_ONCE = 16


class ShardCache(Protocol):
    """Keeps the shards of one model. A sample is known by the digest of its prepared tensors."""

    def shards(self) -> Sequence[Sequence[str]]:
        """The samples of each shard that is kept."""

    def read(self, samples: Sequence[str], load: Callable[[Path], Tally]) -> Tally | None:
        """Loads the shard of these samples. Gives None if it is damaged or gone."""

    def write(self, samples: Sequence[str], save: Callable[[Path], None]) -> None:
        """Stores the shard of these samples. Any thread may call this."""


def reuse(cache: ShardCache, shards: Sequence[Sequence[str]], samples: Sequence[str], total: Tally) -> list[int]:
    """Merges the shards that hold only wanted samples into `total`, and gives the numbers of the samples left."""
    left = Counter(samples)
    for shard in sorted(shards, key=len, reverse=True):
        if all(left[name] >= count for name, count in Counter(shard).items()) and (
            tally := cache.read(shard, load_tally)
        ):
            total.merge(tally)
            left.subtract(shard)
    numbers = []
    for number, name in enumerate(samples):
        if left[name]:
            left[name] -= 1
            numbers.append(number)
    return numbers


class _Shard:
    def __init__(self, channels: int) -> None:
        self.tally, self.samples, self.subsamples = Tally.empty(channels), list[str](), list[list[Array]]()
        self.binned = 0


class Sharder:
    """Takes glances from any thread, and merges each shard into `total` when it is full."""

    def __init__(self, numbers: Sequence[int], total: Tally, cache: ShardCache | None) -> None:
        size = max(SMALLEST_SHARD, -(-len(numbers) // MOST_SHARDS)) if cache else len(numbers)
        self._shard_of = {number: position // size for position, number in enumerate(numbers)}
        self._sizes = Counter(self._shard_of.values())
        self._open: dict[int, _Shard] = {}
        self._total, self._cache, self._lock = total, cache, threading.Lock()

    def wants(self, number: int) -> bool:
        return number in self._shard_of

    def add(self, number: int, sample: str, glance: SampleStatistics) -> None:
        index, moments = self._shard_of[number], Sums.of(glance.moments)
        with self._lock:
            shard = self._open[index] = self._open.get(index) or _Shard(glance.peaks.shape[1])
            shard.tally.add(glance.peaks, moments)
            shard.samples.append(sample)
            shard.subsamples.append(glance.bins)
            if len(shard.subsamples) < SAMPLES_BINNED_AT_ONCE and len(shard.samples) < self._sizes[index]:
                return
            subsamples, shard.subsamples = shard.subsamples, []
        counted = histogram(subsamples)
        with self._lock:
            shard.tally.count(*counted)
            shard.binned += len(subsamples)
            if shard.binned < self._sizes[index]:
                return
            self._total.merge(self._open.pop(index).tally)
        if self._cache:
            self._cache.write(shard.samples, lambda path: save_tally(shard.tally, path))
