"""Samples that are run together make a shard, whose tally a later calibration can use in place of running them."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from npumake.quantize.calibrate.observer import SampleStatistics
from npumake.quantize.calibrate.tally import Tally, load_tally, save_tally

SMALLEST_SHARD = 16
MOST_SHARDS = 16
"""A shard is as large on disk as the statistics, so one calibration writes no more than this many."""
SAMPLES_TALLIED_AT_ONCE = 16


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


@dataclass
class _Shard:
    samples: list[str] = field(default_factory=list)
    waiting: list[SampleStatistics] = field(default_factory=list)
    tally: Tally | None = None
    """The tally of its samples that are no longer waiting."""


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
        index = self._shard_of[number]
        with self._lock:
            shard = self._open.setdefault(index, _Shard())
            shard.samples.append(sample)
            shard.waiting.append(glance)
            if len(shard.waiting) < SAMPLES_TALLIED_AT_ONCE and len(shard.samples) < self._sizes[index]:
                return
            glances, shard.waiting = shard.waiting, []
        tally = Tally.of(glances)
        with self._lock:
            if shard.tally:
                tally.merge(shard.tally)
            shard.tally = tally
            if tally.samples < self._sizes[index]:
                return
            del self._open[index]
            self._total.merge(tally)
        if self._cache:
            self._cache.write(shard.samples, lambda path: save_tally(tally, path))
