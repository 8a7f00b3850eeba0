"""Statistics for the tensors that calibration passes over, derived from their neighbours' when they are asked for."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from npumake.graph.model import Graph
from npumake.lowering.axes import channel_axes
from npumake.lowering.regions import TableRegion
from npumake.quantize.calibrate.derivable import BeforeBias, derivable_tensors
from npumake.quantize.calibrate.statistics import Observed, Statistics
from npumake.quantize.slots import through


def with_derived_statistics(statistics: Statistics, graph: Graph) -> Statistics:
    return replace(statistics, tensors=_Deriving(statistics, graph))


class _Deriving(dict[str, Observed]):
    def __init__(self, statistics: Statistics, graph: Graph) -> None:
        super().__init__(statistics.tensors)
        self._graph = graph

    @cached_property
    def _passing(self) -> dict[str, TableRegion | BeforeBias]:
        return {t.name: way for t, way in derivable_tensors(self._graph, channel_axes(self._graph)).items()}

    def __missing__(self, name: str) -> Observed:
        """Derives a tensor's statistics from its neighbour's. They have no histogram, so percentiles are extremes."""
        if isinstance(way := self._passing[name], TableRegion):
            seen = through(self[way.argument.name], way)
        else:
            seen = self[way.biased.name]
            mean = seen.mean - way.bias
            power = np.maximum(seen.power - seen.mean**2, 0) + mean**2
            seen = replace(seen, highs=seen.highs - way.bias, lows=seen.lows - way.bias, mean=mean, power=power)
        self[name] = replace(seen, bins=seen.bins[:0], counts=seen.counts[:0])
        return self[name]
