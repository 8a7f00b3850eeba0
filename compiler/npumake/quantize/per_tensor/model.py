"""Predicts the noise of one float body under a chip's rules, for any choice of factors and widths."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from npumake.config.settings import Quantization
from npumake.graph.model import Node
from npumake.numerics import Array
from npumake.quantize.per_tensor.body import FloatBody
from npumake.quantize.per_tensor.channels import channels_of
from npumake.quantize.per_tensor.equalize import SlotValues, WeightNoise, equalized
from npumake.quantize.per_tensor.filters import has_one_scale
from npumake.quantize.per_tensor.graph import WEIGHTED, Grid
from npumake.quantize.per_tensor.groups import (
    Group,
    Range,
    Scaled,
    best_range,
    grid_for,
    groups_of,
    narrow_range,
    wide_reach,
)
from npumake.quantize.per_tensor.rules import PerTensorRules, Wide
from npumake.quantize.per_tensor.widths import Ladder, Part, Relief


@dataclass(frozen=True)
class Scaling:
    """A choice of factors, with the 8-bit ranges and the predicted noise that follow from it."""

    factors: Array
    """By slot."""
    ranges: Mapping[Group, Range]
    weight_noise: Mapping[Node, float]


class NoiseModel:
    def __init__(self, body: FloatBody, rules: PerTensorRules, settings: Quantization) -> None:
        self.body, self.rules, self.settings = body, rules, settings
        self.is_calibrated = any(profile.samples for profile in body.profiles.values())
        self.channels = channels_of(body, settings.channel_scales and self.is_calibrated)
        self.values, self.groups = SlotValues.of(body, self.channels), groups_of(body, rules)
        self.group_of = {tensor.name: group for group in self.groups for tensor in group.tensors}
        self._ranges: dict[tuple[object, ...], Range] = {}
        self.weights = {
            node: WeightNoise(body, self.channels, self.values, node, self.shares_scale(node))
            for node in body.graph.nodes
            if node.op in WEIGHTED
        }

    def shares_scale(self, node: Node) -> bool:
        """Whether all of a node's weights have one scale."""
        return not self.rules.weight_channel_scales or node.op in self.rules.one_weight_scale or has_one_scale(node)

    def scaling(self, wide: Collection[Part]) -> Scaling:
        """The best factors where these parts are wide."""
        sides = ([group for group in self.groups if (group in wide) == is_wide] for is_wide in (False, True))
        rounded = [each for node, each in self.weights.items() if node not in wide or self.rules.wide != Wide.FLOAT]
        is_symmetric = not self.rules.zero_points
        factors = equalized(self.channels, self.values, next(sides), next(sides), rounded, is_symmetric)
        ranges = {g: self._narrow_range(g, factors) for g in self.groups}
        return Scaling(factors, ranges, {node: each.at(factors) for node, each in self.weights.items()})

    def ladder(self, scaling: Scaling) -> Ladder:
        reliefs, floor, producer = [], 0.0, self.body.graph.producer
        for group in self.groups:
            if self.given_grid(group):
                continue
            readers: list[Part] = [*group.readers] or [group]
            for origin, noise in zip(group.origins, scaling.ranges[group].noise, strict=True):
                node = producer.get(origin)
                node = producer[node.inputs[0]] if node and self.body.is_fused_clamp(node) else node
                writer = node if node and node in group.writers else group
                reliefs += [Relief(frozenset({writer, group, each}), noise / len(readers)) for each in readers]
        for node, noise in scaling.weight_noise.items():
            if self.rules.wide == Wide.FLOAT and node.name not in self.body.given_steps:
                reliefs.append(Relief(frozenset({node}), noise))
            else:
                floor += noise
        return Ladder(self.groups, reliefs, floor, self.rules.speeds)

    def given_grid(self, group: Group) -> Grid | None:
        """The grid that an already quantized source gives all that is rounded into the group, if it is one."""
        grids = {self.body.given.get(tensor.name) for tensor in group.origins}
        return grids.pop() if len(grids) == 1 else None

    def grid(self, group: Group, scaling: Scaling, is_wide: bool) -> Grid | None:
        """The group's grid at one of the two widths. None stands for float."""
        if is_wide and self.rules.wide == Wide.FLOAT:
            return None
        if settled := self._settled_grid(group, is_wide):
            return settled
        if is_wide:
            return self.grid_within(
                wide_reach(self._scaled(group, scaling.factors), group.span, self.rules.wide_headroom), is_wide
            )
        return self.grid_within(scaling.ranges[group].reach, is_wide)

    def interval(self, name: str, scaling: Scaling) -> tuple[float, float]:
        """The least and the greatest value that a tensor is at all likely to have, with its factors."""
        origins = self._scaled(group := self.group_of[name], scaling.factors)
        below, above = wide_reach(origins, group.span, self.rules.wide_headroom)
        least = min((profile.seen.lows[0] * factors).min() for profile, factors in origins)
        return float(least / 2 if least > 0 and not group.inner else -below), float(above)

    def _settled_grid(self, group: Group, is_wide: bool) -> Grid | None:
        """The grid that the kernels which write a group, or an already quantized source, leave no choice about."""
        producers = (self.body.graph.producer.get(tensor) for tensor in group.origins)
        fixed = {node and self.rules.fixed_grids.get((node.op, 16 if is_wide else 8)) for node in producers}
        if len(fixed) == 1 and not group.span.any() and (grid := fixed.pop()):
            return grid
        return given if (given := self.given_grid(group)) and self.allows(given, is_wide) else None

    def _narrow_range(self, group: Group, factors: Array) -> Range:
        origins = self._scaled(group, factors)
        if (known := (group, *(each.tobytes() for _, each in origins))) not in self._ranges:
            self._ranges[known] = self._searched_range(group, origins)
        return self._ranges[known]

    def _searched_range(self, group: Group, origins: Scaled) -> Range:
        if grid := self._settled_grid(group, is_wide=False):
            return best_range(origins, np.array([[-grid.ends[0], grid.ends[1]]]) + grid.scale, is_symmetric=False)
        return narrow_range(origins, group.span, self.settings, not self.rules.zero_points)

    def allows(self, grid: Grid, is_wide: bool) -> bool:
        return grid.bits == (16 if is_wide else 8) and not (grid.zero_point and self._is_symmetric(is_wide))

    def grid_within(self, reach: Array, is_wide: bool) -> Grid:
        return grid_for(reach, 16 if is_wide else 8, self._is_symmetric(is_wide))

    def _is_symmetric(self, is_wide: bool) -> bool:
        return self.rules.wide == Wide.SYMMETRIC_16 if is_wide else not self.rules.zero_points

    def _scaled(self, group: Group, factors: Array) -> Scaled:
        return [(self.body.profiles[t.name], np.asarray(factors[self.channels.own[t.name]])) for t in group.origins]
