"""Decides where the default settings spend more bits: on what is predicted to be noisy, within a budget of cycles."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from npumake.lowering.network.layers import Layer
from npumake.quantize.cycles import Throughput, rough_cycles, weight_count
from npumake.quantize.plan import Plan, Planner, Precision
from npumake.quantize.precision import BitWidths, Widening, widened
from npumake.quantize.quantizer import Quantized, Quantizer

MOST_SLOWDOWN = 1.5
"""The estimated cycles with the bits that are spent, as a multiple of those without."""
SURELY_QUICK_ENOUGH = 1.2
"""Up to this rough slowdown, no code is generated to find the exact one."""
QUIET_ENOUGH = 1e-6
"""Predicted noise, as a share of the outputs' power, below which no more bits are spent."""
NOISY, RUINOUS = 10**-3.5, 10**-2
LEAST_RETURN, LEAST_RETURN_IF_NOISY = 2.0, 0.5
"""Widening must take away this many per cent of the noise for each per cent that it adds to the cycles."""
WIDE_MACS, WIDE_MACS_IF_NOISY = 1 / 10, 1 / 3
"""The share of the MACs that may have a 16-bit operand, which costs energy even where it costs no time. Where that
leaves the noise ruinous, only the cycles limit it."""
ATTENTION_MARGIN = 1000
"""A transformer's noise counts so many times over. The prediction is for a typical sample, and on one where attention
hangs in the balance, the same noise is magnified by as much."""
FEW_USES = 8
"""A body that uses each weight fewer times waits for DRAM anyway, so if it is noisy, all its MACs may be wide."""
SPARED_WEIGHTS = 0.1
"""With 4-bit weights, the share that may keep 8 bits."""
WIDE_WEIGHTS = 0.25
"""In an encoder-decoder with 8-bit weights, the share that may have 16. One changed token changes all that follow."""


@dataclass(frozen=True)
class CycleModel:
    """What a toolchain knows of the time that a target takes."""

    core: Throughput
    exact: Callable[[Quantized], int]
    """The cycles of the code that it generates. The weights' values have no bearing on them."""


def default_plan(quantizer: Quantizer, cycles: CycleModel | None) -> Plan:
    """The scales and bit widths that the quantizer's settings give."""
    planner, mixer = quantizer.planner, quantizer.mixer
    plan = planner.plan(mixer.least)
    if not (planner.settings.mixed_precision and planner.is_calibrated):
        return plan
    noisiest = _noisiest_weights(mixer, plan, 8, SPARED_WEIGHTS)
    if quantizer.has_encoder and planner.settings.weight_bits == 8:
        noisiest += _noisiest_weights(mixer, plan, 16, WIDE_WEIGHTS)
    if noisiest:
        plan = planner.plan(widened(plan.precision, noisiest))
    if cycles is None or planner.is_decoder:
        return plan
    return _within_the_cycles(quantizer, plan, _worthwhile(planner, mixer, plan), cycles)


def _noisiest_weights(mixer: BitWidths, plan: Plan, bits: int, share: float) -> list[Widening]:
    """Widen to `bits` the weights that add the most noise for their size, up to a `share` of all the weights."""
    room, chosen = share * sum(map(weight_count, plan.precision.weight_bits)), []
    for each in sorted(mixer.weight_widenings(plan, bits), key=lambda each: -each.noise / max(each.bytes, 1)):
        if (count := sum(map(weight_count, each.layers))) <= room:
            room -= count
            chosen.append(each)
    return chosen


class _Tariff:
    """What widenings add to a network's rough cycles."""

    def __init__(self, planner: Planner, core: Throughput) -> None:
        self._planner, self._core, self._touching = planner, core, defaultdict[int, set[Layer]](set)
        for layer in planner.network.layers:
            for operand in layer.operands():
                self._touching[planner.ties.buffer_family[operand.view.buffer]].add(layer)

    def total(self, precision: Precision, layers: Iterable[Layer] | None = None) -> float:
        layers = self._planner.network.layers if layers is None else layers
        return sum(sorted(rough_cycles(layer, precision, self._planner.ties, self._core) for layer in layers))

    def added(self, precision: Precision, widening: Widening) -> float:
        layers = widening.layers if widening.family is None else self._touching[widening.family]
        return self.total(widened(precision, [widening]), layers) - self.total(precision, layers)


def _worthwhile(planner: Planner, mixer: BitWidths, plan: Plan, limits_macs: bool = True) -> list[Widening]:
    """The widenings that pay, the best first. No target is asked, so all agree as far as their cycles allow."""
    precision, layers, tariff = plan.precision, planner.network.layers, _Tariff(planner, Throughput())
    noise = float(plan.noise.sum()) + sum(planner.weight_noise(plan, each) for each in precision.weight_bits)
    margin = ATTENTION_MARGIN if planner.attends else 1
    quiet, cycles, is_noisy = QUIET_ENOUGH / margin, tariff.total(precision), noise * margin > NOISY
    if noise <= quiet:
        return []
    limits_macs = limits_macs and margin == 1
    allowed = sum(layer.macs for layer in layers) * (_wide_share(layers, is_noisy) if limits_macs else 1)
    slow = mixer.wide_layers(precision)
    chosen, room = [], max(allowed - sum(layer.macs for layer in slow), 0)

    def scarcity(each: Widening) -> float:
        return tariff.added(plan.precision, each) / cycles / (MOST_SLOWDOWN - 1) + each.macs / max(allowed, 1) + 1e-9

    candidates = mixer.activation_widenings(plan)
    if is_noisy and planner.settings.weight_bits == 8:
        candidates += mixer.weight_widenings(planner.plan(widened(precision, candidates)), 16)
    for each in sorted(candidates, key=lambda each: -each.noise / scarcity(each)):
        more = sum(layer.macs for layer in set(each.layers) - slow)
        least = (LEAST_RETURN_IF_NOISY if is_noisy else LEAST_RETURN) * tariff.added(precision, each) / cycles
        if noise > quiet and each.noise / noise >= least and each.noise > 0 and more <= room:
            chosen.append(each)
            slow.update(each.layers)
            precision, noise, room = widened(precision, [each]), max(noise - each.noise, quiet), room - more
    return _worthwhile(planner, mixer, plan, limits_macs=False) if limits_macs and noise > RUINOUS else chosen


def _wide_share(layers: Sequence[Layer], is_noisy: bool) -> float:
    if is_noisy and sum(layer.macs for layer in layers) < FEW_USES * sum(map(weight_count, layers)):
        return 1
    return WIDE_MACS_IF_NOISY if is_noisy else WIDE_MACS


def _within_the_cycles(quantizer: Quantizer, narrow: Plan, chosen: Sequence[Widening], cycles: CycleModel) -> Plan:
    """Drops the last of the widenings until the generated code is quick enough."""
    planner = quantizer.planner
    tariff, precision, added = _Tariff(planner, cycles.core), narrow.precision, [0.0]
    for each in chosen:
        added.append(added[-1] + tariff.added(precision, each))
        precision = widened(precision, [each])
    count, plan = len(chosen), planner.plan(precision) if chosen else narrow
    if added[-1] <= (SURELY_QUICK_ENOUGH - 1) * tariff.total(narrow.precision):
        return plan
    base = cycles.exact(quantizer.unweighted(narrow))
    while count and (excess := (cycles.exact(quantizer.unweighted(plan)) / base - 1) / (MOST_SLOWDOWN - 1)) > 1:
        count = min(count - 1, int(np.searchsorted(added, 0.98 * added[count] / excess, side="right")) - 1)
        plan = planner.plan(widened(narrow.precision, chosen[:count]))
    return plan
