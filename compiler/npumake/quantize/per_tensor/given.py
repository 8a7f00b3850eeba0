"""The widths that are not the quantizer's to choose: the user's, a quantized source's, the state's and the chip's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npumake.errors import listing, warn
from npumake.graph.feedback import looped_tensors
from npumake.graph.mblt import Mblt
from npumake.quantize.overrides import Overridable, resolve_overrides
from npumake.quantize.per_tensor.model import NoiseModel
from npumake.quantize.per_tensor.rules import Wide
from npumake.quantize.per_tensor.widths import Part

Overrides = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class GivenWidths:
    parts: Mapping[Part, bool]
    """Whether each must be wide, or narrow."""
    weight_bits: Mapping[str, int]
    """By weighted node."""


def given_widths(mblt: Mblt, model: NoiseModel, overrides: Overrides) -> GivenWidths:
    sources, rules, parts = model.body.sources, model.rules, dict[Part, bool]()
    weighted = {sources[node.name] for node in model.weights}
    unstored = {tensor.name for node in mblt.body.nodes for tensor in node.outputs} - model.group_of.keys()
    pins = resolve_overrides(mblt.graph, Overridable(weighted, model.group_of, unstored), overrides)
    for group in model.groups if not model.is_calibrated else ():
        if not ((given := model.given_grid(group)) and given.bits == 8):  # A mere bound is too wide for 8 bits.
            parts |= dict.fromkeys([group, *group.writers, *group.readers], True)
    looped = looped_tensors(mblt.graph) if model.is_calibrated and model.settings.mixed_precision else []
    for group in (model.group_of[name] for name in looped if name in model.group_of):
        if not model.given_grid(group):  # At 8 bits, the state's rounding errors would build up from step to step.
            parts |= dict.fromkeys([group, *group.writers, *group.readers], True)
    for name, bits in pins.tensors.items():
        group = model.group_of[name]
        parts |= dict.fromkeys([group, *group.writers, *group.readers] if bits > 8 else [group], bits > 8)

    asked = {node: pins.weights.get(sources[node.name], model.settings.weight_bits) for node in model.weights}
    if rules.wide == Wide.FLOAT:
        parts |= {node: True for node, bits in asked.items() if bits > 8}
    most = 16 if rules.wide == Wide.FLOAT else 8
    if kept := [
        f'"{sources[node.name]}"' for node, bits in asked.items() if not rules.least_weight_bits <= bits <= most
    ]:
        warn(
            f"weight_bits: {mblt.target.name} lacks that width, so {listing(kept, most=3)} keep 8 bits\n"
            "  leave the setting out for this target"
        )
    for group in model.groups:
        for node in group.inner + group.writers:
            if node.op in rules.narrow_only | rules.wide_only:
                parts[group if node in group.inner else node] = node.op in rules.wide_only
    # Depthwise weights are too few to be worth narrowing.
    narrow = {
        node for node, bits in asked.items() if rules.least_weight_bits <= bits < 8 and node.inputs[1].shape[1] > 1
    }
    return GivenWidths(parts, {node.name: asked[node] if node in narrow else 8 for node in asked})
