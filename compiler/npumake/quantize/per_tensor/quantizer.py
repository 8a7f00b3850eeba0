"""The per-tensor quantizer from end to end: an MBLT's body and its statistics become a graph of integer operators."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from npumake.config.settings import Quantization
from npumake.graph.mblt import Mblt
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.per_tensor.gate_choice import with_worthwhile_gates
from npumake.quantize.per_tensor.given import Overrides, given_widths
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.quantize.per_tensor.model import NoiseModel
from npumake.quantize.per_tensor.plain import plain_body
from npumake.quantize.per_tensor.rules import PerTensorRules, Wide
from npumake.quantize.per_tensor.segments import segment_graphs
from npumake.quantize.per_tensor.widths import QUIET, QUIET_ATTENTION, QUIET_BESIDE_FLOAT, Rung
from npumake.quantize.per_tensor.writing import Design
from npumake.quantize.quantizer import without_effect
from npumake.quantize.roles import has_attention
from npumake.quantize.spending import MOST_SLOWDOWN

LEAST_RETURN, LEAST_RETURN_IF_NOISY = 1.0, 0.5
"""Width must take away this many per cent of the noise for each per cent that it adds to the time."""
NOISY = 0.002
"""Where the time is only our own rough estimate, its limit gives way until 16 bits could gain no more than this."""
RUINOUS = 0.02
"""The same where wide layers are in float, which costs more."""

Cycles = Callable[[PerTensorGraph], int | None]
"""A vendor's estimate, if there is one."""


class PerTensorQuantizer:
    def __init__(
        self,
        mblt: Mblt,
        statistics: Statistics,
        settings: Quantization,
        rules: PerTensorRules,
        cycles: Cycles | None = None,
    ) -> None:
        self.mblt, self.statistics, self.rules, self._cycles = mblt, statistics, rules, cycles
        self.settings = settings if statistics.samples else without_effect(settings)
        tied = NoiseModel(plain_body(mblt, statistics), rules, self.settings)
        self.model, self._scaling = with_worthwhile_gates(tied)
        self._ladder = self.model.ladder(self._scaling)

    def rungs(self, overrides: Overrides) -> list[Rung]:
        """The choices of widths that the overrides leave, from the quickest to the most accurate."""
        return list(self._ladder.rungs(given_widths(self.mblt, self.model, overrides).parts))

    def narrowest(self, overrides: Overrides) -> Design:
        given = given_widths(self.mblt, self.model, overrides)
        return self._design(next(self._ladder.rungs(given.parts)), given.weight_bits)

    def default_design(self) -> Design:
        """The widths that the settings give."""
        overrides, attends = self.settings.overrides, has_attention(self.mblt)
        if not (self.settings.mixed_precision and self.model.is_calibrated):
            return self.narrowest(overrides)
        rungs, weight_bits = self.rungs(overrides), given_widths(self.mblt, self.model, overrides).weight_bits
        quiet = QUIET_BESIDE_FLOAT if self.rules.wide == Wide.FLOAT else QUIET_ATTENTION if attends else QUIET

        @cache
        def design(index: int) -> Design:
            return self._design(rungs[index], weight_bits)

        @cache
        def cycles(index: int) -> int | None:
            if self._cycles is None:
                return None
            each = [self._cycles(body) for body in segment_graphs(design(index).written(), self.mblt)]
            return None if None in each else sum(filter(None, each))

        def is_too_slow(index: int) -> bool:
            if (base := cycles(0)) is None:
                bearable = rungs[-1].noise + (RUINOUS if self.rules.wide == Wide.FLOAT else NOISY)
                return rungs[index].time > MOST_SLOWDOWN * rungs[0].time and rungs[index - 1].noise <= bearable
            return (cycles(index) or 0) > MOST_SLOWDOWN * base

        least_return = LEAST_RETURN_IF_NOISY if rungs[0].noise > NOISY else LEAST_RETURN
        costs = [(each.noise + quiet) * each.time**least_return for each in rungs]
        if self.rules.wide == Wide.FLOAT:  # No layer leaves the integers once the model is quiet enough.
            del costs[next((index for index, each in enumerate(rungs, 1) if each.noise <= quiet), len(rungs)) :]
        if (best := int(np.argmin(costs))) and not attends and is_too_slow(best):
            quick_enough = bisect_left(range(best), True, 1, key=is_too_slow)
            best = int(np.argmin(costs[:quick_enough]))
            best = quick_enough - 1 if best and is_too_slow(best) else best  # A vendor's cycles need not rise in order.
        return design(best)

    def _design(self, rung: Rung, weight_bits: Mapping[str, int]) -> Design:
        return Design(self.model, self.model.scaling(rung.wide) if rung.wide else self._scaling, rung.wide, weight_bits)
