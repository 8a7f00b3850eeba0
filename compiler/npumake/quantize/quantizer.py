"""Quantization from end to end: an MBLT's body and its statistics become scales and integer weights."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from npumake.config.settings import Quantization
from npumake.data.parallel import ordered_map
from npumake.errors import CompilerError, listing, warn
from npumake.graph import language
from npumake.graph.feedback import looped_tensors
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt
from npumake.lowering.body import lower_body
from npumake.lowering.network.layers import Layer, Network
from npumake.numerics import integer_type
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.decoder import decoder_pins
from npumake.quantize.derived_statistics import with_derived_statistics
from npumake.quantize.overrides import Overridable, Pins, resolve_overrides
from npumake.quantize.pixel_inputs import fused_inputs
from npumake.quantize.plan import Plan, Planner
from npumake.quantize.precision import BitWidths
from npumake.quantize.roles import has_attention
from npumake.quantize.singularities import needs_of
from npumake.quantize.weights import Rounded


@dataclass(frozen=True)
class Quantized:
    """An MBLT's body as layers, with every scale and integer weight."""

    mblt: Mblt
    network: Network
    statistics: Statistics
    plan: Plan
    weights: Mapping[Layer, Rounded]

    def on(self, mblt: Mblt) -> "Quantized":
        """The same scales and weights, for a language model's graph for another count of tokens."""
        network = lower_body(mblt, like=self.mblt.graph)
        if network.origins != self.network.origins:
            raise CompilerError("a language model's programs do not store the same tensors")
        by_slot = np.zeros(network.slot_count, int)
        for operand in (operand for layer in self.network.layers for operand in layer.operands()):
            by_slot[operand.slots] = self.plan.bits[operand.view.buffer]
        bits = {o.view.buffer: int(by_slot[o.slots[0, 0]]) for layer in network.layers for o in layer.operands()}
        twins = dict(zip((x for x in network.layers if x.kernel.weights is not None), self.weights, strict=True))
        weight_bits = {layer: self.plan.precision.weight_bits[twin] for layer, twin in twins.items()}
        plan = replace(self.plan, bits=bits, precision=replace(self.plan.precision, weight_bits=weight_bits))
        return Quantized(
            mblt,
            network,
            self.statistics,
            plan,
            {layer: self.weights[twin] for layer, twin in twins.items()},
        )


class Quantizer:
    def __init__(self, mblt: Mblt, statistics: Statistics, settings: Quantization, threads: int = 1) -> None:
        self._threads = threads
        self.mblt, self.statistics = mblt, (statistics := with_derived_statistics(statistics, mblt.graph))
        self.network = lower_body(mblt, fused_inputs(mblt, statistics))
        if not statistics.samples:
            settings = without_effect(settings)
        self._needs, is_decoder = needs_of(mblt, statistics), language.KEY in mblt.graph.metadata
        self.planner = Planner(
            self.network, statistics, settings, is_decoder, self._needs.sensitivity, has_attention(mblt), threads
        )
        self.mixer = self.mixer_with(settings.overrides)

    @property
    def has_encoder(self) -> bool:
        """Whether the model is an encoder-decoder with a KV cache."""
        return bool((decoder := Decoder.of(self.mblt.graph.metadata)) and decoder.encoded)

    def mixer_with(self, overrides: Sequence[Mapping[str, Any]]) -> BitWidths:
        pins = resolve_overrides(self.mblt.graph, Overridable.of(self.network), overrides)
        if decoder := Decoder.of(self.mblt.graph.metadata):
            pins = decoder_pins(decoder, self.network, self.planner, pins)
        return BitWidths(self.planner, self._needed_beside(pins))

    def _needed_beside(self, given: Pins) -> Pins:
        """Adds the 16 bits that logarithms, roots, divisions and state need, wherever no width is given or kept."""
        family, kept = self.planner.ties.buffer_family, self.planner.kept
        families = {name: family[value.view.buffer] for name, value in self.network.tensors.items()}
        decided = {families[name] for name in given.tensors} | kept.family_bits.keys()
        needed = {*self._needs.wide_tensors, *looped_tensors(self.mblt.graph)}
        tensors = [name for name in sorted(needed & families.keys()) if families[name] not in decided]
        weights = sorted(self._needs.wide_weights - kept.weight_bits.keys())
        return Pins(dict.fromkeys(tensors, 16) | given.tensors, dict.fromkeys(weights, 16) | given.weights)

    def quantized(self, plan: Plan, fitted: Sequence[Rounded] = ()) -> Quantized:
        """Rounds the weights for `plan`, unless `fitted` has those of every layer with weights, in order."""
        layers = plan.precision.weight_bits
        weights = dict(zip(layers, fitted or ordered_map(plan.rounded, layers, self._threads), strict=True))
        return Quantized(self.mblt, self.network, self.statistics, plan, _with_one_bias(weights))

    def unweighted(self, plan: Plan) -> Quantized:
        """The plan with zeros for weights, which are quick to make, and give code that takes the same cycles."""
        weights = {}
        for layer, bits in plan.precision.weight_bits.items():
            assert layer.kernel.weights is not None
            outputs, shape = len(layer.gain), layer.kernel.weights.shape
            weights[layer] = Rounded(np.zeros(shape, integer_type(bits)), np.ones(outputs), np.zeros(outputs))
        return Quantized(self.mblt, self.network, self.statistics, plan, weights)


def without_effect(settings: Quantization) -> Quantization:
    """Gives the default settings, and warns of the others, which an already quantized model cannot use."""
    plain = Quantization()
    if keys := [f"quantization.{key}" for key, value in asdict(settings).items() if value != getattr(plain, key)]:
        warn(
            f"{listing(keys, most=len(keys))}: not used: the model is already quantized, and keeps its own scales\n"
            "  to have npumake quantize it, compile the float model"
        )
    return plain


def _with_one_bias(weights: dict[Layer, Rounded]) -> dict[Layer, Rounded]:
    """Averages the bias correction over the phases of each transposed convolution, whose node has one bias."""
    phases: dict[tuple[str, int], list[Layer]] = defaultdict(list)
    for layer in weights:
        if (filters := layer.kernel.filters) and filters.taps is not None:
            phases[layer.node, filters.outputs.start].append(layer)
    for layers in phases.values():
        drift = np.mean([weights[each].drift for each in layers], axis=0)
        weights |= {each: replace(weights[each], drift=drift) for each in layers}
    return weights
