"""Names the samples on which a package is furthest from its float model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from npumake.config.data import Data
from npumake.data.samples import Sample
from npumake.evaluate.result import SampleSqnr
from npumake.numerics import sqnr_db

LISTED = 10


def worst_samples(
    data: Data, samples: Sequence[Sample], sums: Iterable[Iterable[Sequence[float]]]
) -> tuple[float | None, list[SampleSqnr]]:
    """Return the samples' median SQNR, and the noisiest samples.

    `sums` has, for each sample, the squared signal and noise of each measured tensor. A sample's SQNR is that of its
    noisiest tensor. A tensor that is all 0 in the float model has no SQNR, and is left out.
    """
    by_tensor = ([sqnr_db(signal, noise) for signal, noise in each if signal > 0] for each in sums)
    ranked = sorted((min(figures), index) for index, figures in enumerate(by_tensor) if figures)
    worst = [SampleSqnr(sample_name(data, samples[index]), index, db) for db, index in ranked[:LISTED]]
    return median(db for db, _ in ranked) if ranked else None, worst


def sample_name(data: Data, sample: Sample) -> str:
    """Name a sample by its path inside its data folder, so that the name is the same on every machine."""
    if sample.passage and sample.row is not None:
        return f"passage {sample.row}"
    folder = next((each for each in data.sources if each in sample.file.parents), None)
    return str(replace(sample, file=sample.file.relative_to(folder) if folder else Path(sample.file.name)))
