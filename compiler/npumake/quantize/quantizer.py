"""Quantization from end to end: an MBLT's body and its statistics become scales and integer weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npumake.config.settings import Quantization
from npumake.graph.mblt import Mblt
from npumake.ops.lowering import lower_body
from npumake.qir.layers import Layer, Network
from npumake.qir.program import Program
from npumake.qir.statistics import Statistics
from npumake.quantize.encode import Encoder
from npumake.quantize.overrides import resolve_overrides
from npumake.quantize.plan import Plan, Planner
from npumake.quantize.precision import Mixer
from npumake.quantize.weights import Rounded


@dataclass(frozen=True)
class Quantized:
    network: Network
    statistics: Statistics
    plan: Plan
    weights: Mapping[Layer, Rounded]

    def program(self) -> Program:
        return Encoder(self.network, self.statistics, self.plan).program(self.weights)


class Quantizer:
    def __init__(self, mblt: Mblt, statistics: Statistics, settings: Quantization) -> None:
        self.mblt, self.statistics, self.network = mblt, statistics, lower_body(mblt)
        self.planner = Planner(self.network, statistics, settings)
        self.mixer = self.mixer_with(settings.overrides)

    def mixer_with(self, overrides: Sequence[Mapping[str, Any]]) -> Mixer:
        return Mixer(self.planner, resolve_overrides(self.mblt.graph, self.network, overrides))

    def quantized(self, plan: Plan, fitted: Sequence[Rounded] = ()) -> Quantized:
        """`fitted` has the weights of every layer that has some, in order, or else nothing."""
        layers = plan.precision.weight_bits
        weights = dict(zip(layers, fitted or map(plan.rounded, layers), strict=True))
        return Quantized(self.network, self.statistics, plan, weights)
