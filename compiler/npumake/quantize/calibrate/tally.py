"""What a set of samples showed. Tallies merge exactly, so neither their order nor their grouping changes a bit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npumake.numerics import Array
from npumake.quantize.calibrate.archive import load_archive, save_archive
from npumake.quantize.calibrate.observer import Observer, SampleStatistics
from npumake.quantize.calibrate.statistics import PEAKS, Observed
from npumake.quantize.calibrate.sums import Sums

VERSION = 1
BIN_BITS = 16


@dataclass
class Tally:
    samples: int
    peaks: Array
    """[peak, side, channel], the furthest first."""
    moments: Sums
    bins: Array
    """In order: a tensor's number, followed by a bin's 16 bits."""
    counts: Array

    @classmethod
    def empty(cls, channels: int) -> "Tally":
        peaks = np.full((PEAKS, 2, channels), -np.inf, np.float32)
        return cls(0, peaks, Sums.of([np.zeros((2, channels))]), *np.empty((2, 0), np.int64))

    @classmethod
    def of(cls, glances: Sequence[SampleStatistics]) -> "Tally":
        """The tally of a few samples."""
        peaks = np.full((PEAKS, *glances[0].peaks.shape), -np.inf, np.float32)
        moments, counted = Sums.of([each.moments for each in glances]), _histogram([each.bins for each in glances])
        tally = cls(len(glances), peaks, moments, *counted)
        for each in glances:
            tally._insert(each.peaks, 0)
        return tally

    def merge(self, other: "Tally") -> None:
        for rank, peaks in enumerate(other.peaks[: other.samples]):
            self._insert(peaks, rank)
        self._count(other.bins, other.counts)
        self.samples, self.moments = self.samples + other.samples, self.moments.plus(other.moments)

    def observed(self, observer: Observer) -> dict[str, Observed]:
        peaks, totals, seen = self.peaks[: self.samples], self.moments.values(), {}
        ends = np.searchsorted(self.bins, np.arange(len(observer.watched) + 1) << BIN_BITS)
        for each, start, end in zip(observer.watched, ends, ends[1:], strict=False):
            positions = each.grid[0] * each.grid[2]
            highs, lows = peaks[:, 0, each.channels], 0 - peaks[:, 1, each.channels]
            mean, power = totals[:, each.channels] / (self.samples * positions)
            bins = self.bins[start:end].astype(np.uint16)
            seen[each.name] = Observed(each.axis, positions, highs, lows, mean, power, bins, self.counts[start:end])
        return seen

    def _count(self, bins: Array, counts: Array) -> None:
        both = np.concatenate([self.bins, bins])
        order = both.argsort(kind="stable")  # Which merges two runs in one pass.
        both = both[order]
        starts = np.flatnonzero(np.diff(both, prepend=-1))
        self.bins, self.counts = both[starts], np.add.reduceat(np.concatenate([self.counts, counts])[order], starts)

    def _insert(self, peaks: Array, rank: int) -> None:
        """Inserts peaks into the sorted list of each channel, at `rank` or below."""
        for row in self.peaks[rank:]:
            nearer = np.minimum(row, peaks)
            np.maximum(row, peaks, out=row)
            peaks = nearer


def _histogram(subsamples: Sequence[Sequence[Array]]) -> tuple[Array, Array]:
    """Counts the subsampled values of several samples. Gives the bins that occur, and their counts."""
    bins, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for number, parts in enumerate(zip(*subsamples, strict=True)):
        dense = np.bincount(np.concatenate(parts))
        met = np.flatnonzero(dense > 0)
        bins.append(number << BIN_BITS | met)
        counts.append(dense[met])
    return np.concatenate(bins), np.concatenate(counts)


def save_tally(tally: Tally, path: Path) -> None:
    arrays = {"peaks": tally.peaks[: tally.samples], "bins": tally.bins, "counts": tally.counts}
    save_archive(path, VERSION, {"samples": tally.samples}, arrays | tally.moments._asdict())


def load_tally(path: Path) -> Tally:
    """Reads a shard's tally, which is only fit to be merged into another."""
    header, arrays = load_archive(path, VERSION, "partial statistics")
    moments = Sums(*(arrays[name] for name in Sums._fields))
    return Tally(header["samples"], arrays["peaks"], moments, arrays["bins"], arrays["counts"])
