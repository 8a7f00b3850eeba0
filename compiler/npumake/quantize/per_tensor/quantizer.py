"""The per-tensor quantizer from end to end: an MBLT's body and its statistics become a graph of integer operators."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from npumake.config.settings import Quantization
from npumake.errors import listing, warn
from npumake.graph.mblt import Mblt
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.overrides import Overridable, resolve_overrides
from npumake.quantize.per_tensor.gates import gated_activations, with_free_gates
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.quantize.per_tensor.model import NoiseModel, Scaling
from npumake.quantize.per_tensor.plain import plain_body
from npumake.quantize.per_tensor.rules import PerTensorRules, Wide
from npumake.quantize.per_tensor.widths import Part, Rung, node_time
from npumake.quantize.per_tensor.writing import Design
from npumake.quantize.quantizer import without_effect
from npumake.quantize.spending import MOST_SLOWDOWN

QUIET, QUIET_ATTENTION = 1e-4, 1e-6
"""Predicted noise, as a share of the outputs' power, that is not worth taking away. The prediction is for a typical
sample, and on one where attention hangs in the balance, the same noise is magnified."""
LEAST_RETURN = 1
"""Width must take away this many per cent of the noise for each per cent that it adds to the time."""
LEAST_RETURN_OF_A_GATE = 4
MOST_TIME_IN_GATES = 0.1

Cycles = Callable[[PerTensorGraph], int | None]
"""A vendor's estimate, if there is one."""


class PerTensorQuantizer:
    def __init__(self, mblt: Mblt, statistics: Statistics, settings: Quantization, rules: PerTensorRules) -> None:
        self.mblt, self.rules = mblt, rules
        self.settings = settings if statistics.samples else without_effect(settings)
        self.model, self._scaling = _with_worthwhile_gates(
            NoiseModel(plain_body(mblt, statistics), rules, self.settings)
        )

    def rungs(self, overrides: Sequence[Mapping[str, Any]]) -> list[Rung]:
        """The choices of widths that the overrides leave, from the quickest to the most accurate."""
        return list(self.model.ladder(self._scaling).rungs(self._pinned(overrides)))

    def design(self, wide: Collection[Part]) -> Design:
        return Design(self.model, self.model.scaling(wide) if wide else self._scaling, wide)

    def narrowest(self, overrides: Sequence[Mapping[str, Any]]) -> Design:
        return self.design(next(self.model.ladder(self._scaling).rungs(self._pinned(overrides))).wide)

    def default_design(self, cycles: Cycles) -> Design:
        """The widths that the settings give."""
        if not (self.settings.mixed_precision and self.model.is_calibrated):
            return self.narrowest(self.settings.overrides)
        rungs, ops = self.rungs(self.settings.overrides), {node.op for node in self.model.body.graph.nodes}
        attends = {"MatMul", "Softmax"} <= ops
        quiet = QUIET_ATTENTION if attends else QUIET

        def best(among: Sequence[Rung]) -> int:
            return int(np.argmin([(each.noise + quiet) * each.time**LEAST_RETURN for each in among]))

        if attends or not best(rungs):
            return self.design(rungs[best(rungs)].wide)
        if (base := cycles(self.design(rungs[0].wide).written())) is None:
            return self.design(rungs[best([each for each in rungs if each.time <= MOST_SLOWDOWN * rungs[0].time])].wide)

        def slowdown(rung: Rung) -> float:
            return (cycles(self.design(rung.wide).written()) or 0) / max(base, 1)

        last = best(rungs)
        if slowdown(rungs[last]) > MOST_SLOWDOWN:
            last = bisect_right(rungs, MOST_SLOWDOWN, 1, last, key=slowdown) - 1
        return self.design(rungs[last].wide)

    def _pinned(self, overrides: Sequence[Mapping[str, Any]]) -> dict[Part, bool]:
        """Whether each part is wide, of those whose width is not the quantizer's to choose."""
        model, body, pinned = self.model, self.model.body, dict[Part, bool]()
        weighted = {body.sources[node.name]: node for node in reversed(model.weights)}
        unstored = {tensor.name for node in self.mblt.body.nodes for tensor in node.outputs} - model.group_of.keys()
        pins = resolve_overrides(self.mblt.graph, Overridable(weighted, model.group_of, unstored), overrides)
        for group in model.groups:
            given = model.given_grid(group)
            if not model.is_calibrated and not (given and given.bits == 8):  # A mere bound is too wide for 8 bits.
                pinned |= dict.fromkeys([group, *group.writers, *group.readers], True)
        for name, bits in pins.tensors.items():
            group = model.group_of[name]
            pinned |= dict.fromkeys([group, *group.writers, *group.readers] if bits > 8 else [group], bits > 8)
        asked = {name: pins.weights.get(name, self.settings.weight_bits) for name in weighted}
        if self.rules.wide == Wide.FLOAT:
            pinned |= {weighted[name]: True for name, bits in asked.items() if bits > 8}
        if names := [f'"{n}"' for n, bits in asked.items() if bits < 8 or (bits > 8 and self.rules.wide != Wide.FLOAT)]:
            warn(
                f"weight_bits: {self.mblt.target.name} has only 8-bit weights, which {listing(names, most=3)} keep\n"
                "  leave the setting out for this target"
            )
        for group in model.groups:
            for part, node in [*((group, each) for each in group.inner), *((each, each) for each in group.writers)]:
                if node.op in self.rules.narrow_only | self.rules.wide_only:
                    pinned[part] = node.op in self.rules.wide_only
        return pinned


def _with_worthwhile_gates(tied: NoiseModel) -> tuple[NoiseModel, Scaling]:
    """Free the gated activations whose channels gain enough by it. Give the model, and its factors for 8 bits."""
    body, before = tied.body, tied.scaling(())
    if not (tied.is_calibrated and tied.settings.channel_scales and (gates := gated_activations(body))):
        return tied, before
    free = NoiseModel(with_free_gates(body, gates), tied.rules, tied.settings)
    old, new, classes = _noises(tied, before), _noises(free, free.scaling(())), free.channels.classes
    touched = {name: set(classes[slots].tolist()) for name, slots in free.channels.own.items()}
    touched |= {node.name: set(classes[each.reads].ravel().tolist()) for node, each in free.weights.items()}
    reached = [[name for name, each in touched.items() if not each.isdisjoint(touched[g.x.name])] for g in gates]
    sharing = Counter(name for names in reached for name in names)
    gains = [sum((old.get(name, 0) - new[name]) / sharing[name] for name in names) for names in reached]
    speeds, noise, chosen = tied.rules.speeds, sum(old.values()), []
    time = sum(node_time(node, speeds) for node in body.graph.nodes if not body.is_fused_clamp(node))
    costs = [gate.x.size * (2 / speeds.elements + 1 / speeds.depthwise_macs) / time for gate in gates]
    room = MOST_TIME_IN_GATES
    for index in sorted(range(len(gates)), key=lambda each: -gains[each] / costs[each]):
        if costs[index] <= room and gains[index] / (noise + QUIET) > LEAST_RETURN_OF_A_GATE * costs[index]:
            chosen.append(gates[index])
            noise, room = max(noise - gains[index], 0), room - costs[index]
    model = NoiseModel(with_free_gates(body, chosen), tied.rules, tied.settings) if chosen else tied
    return model, model.scaling(()) if chosen else before


def _noises(model: NoiseModel, scaling: Scaling) -> dict[str, float]:
    """The predicted noise at 8 bits, by the name of each rounded tensor and of each weighted node."""
    noises = {node.name: noise for node, noise in scaling.weight_noise.items()}
    for group in model.groups:
        noises |= {t.name: float(each) for t, each in zip(group.origins, scaling.ranges[group].noise, strict=True)}
    return noises
