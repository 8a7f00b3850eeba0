"""Proposes the settings that might quieten the noisiest layers. Only a trial makes advice of one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npumake.config.settings import Quantization, Settings
from npumake.graph.mblt import Mblt
from npumake.graph.model import Node
from npumake.lowering.registry import macs_of
from npumake.tune.analyze.ranking import LayerNoise, NoiseCause
from npumake.tune.analyze.steps import LayerGroup

LEAST_SHARE = 0.1
"""No remedy is proposed for less of the noise than this."""
ENOUGH = 0.8
"""An override names layers until they make up this much of one cause's noise."""
MOST_LAYERS = 8


@dataclass(frozen=True)
class Remedy:
    share: float
    """The estimated share of the outputs' noise that it aims at."""
    why: str
    section: str
    """Under a manifest's `compile`: `quantization` or `body`."""
    keys: Mapping[str, Any]
    """They replace the section's keys of the same names, so a list holds the manifest's own entries too."""

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, **{self.section: replace(getattr(settings, self.section), **self.keys)})


def propose(
    mblt: Mblt,
    settings: Settings,
    layers: Sequence[LayerNoise],
    steps: Mapping[str, LayerGroup],
    has_wide_weights: bool,
) -> list[Remedy]:
    """List remedies, those that aim at the most noise first. `steps` is keyed by the name of each one's output."""
    given = settings.quantization
    aimed = [
        *_for_clipping(given, layers),
        *_for_rounding(given, layers),
        *_for_weights(given, layers, steps, has_wide_weights),
        *_for_functions(mblt, settings, layers, steps),
    ]
    found = sorted((each for each in aimed if each.share >= LEAST_SHARE), key=lambda each: -each.share)
    return [*found, *_last_resort(settings, layers, has_wide_weights)]


def _last_resort(settings: Settings, layers: Sequence[LayerNoise], has_wide_weights: bool) -> Iterator[Remedy]:
    """The most accurate settings, whatever they cost."""
    given, keys, causes = settings.quantization, dict[str, Any](), []
    if any(row.activation_bits < 16 or (has_wide_weights and (row.weight_bits or 16) < 16) for row in layers):
        keys |= {"weight_bits": 16} if has_wide_weights else {}
        keys |= {"overrides": [{"match": "*", "activation_bits": 16}]}
        keys |= {"effort": given.effort} if settings.llm else {}  # Its default follows from the bits.
        causes += [NoiseCause.ROUNDING, NoiseCause.WEIGHTS]
    if _share(layers, NoiseCause.CLIPPING) >= LEAST_SHARE and (given.channel_scales or given.range != "minmax"):
        keys |= {**_range(given, "minmax"), "channel_scales": False}
        causes.append(NoiseCause.CLIPPING)
    if keys:
        why = "16 bits throughout round the least"
        why += ", and each tensor's whole range clips the least" if NoiseCause.CLIPPING in causes else ""
        yield Remedy(sum(_share(layers, cause) for cause in causes), why, "quantization", keys)


def _range(given: Quantization, method: str) -> dict[str, Any]:
    """The keys that switch to another `range`, which refuses any percentile but the default."""
    reset = {} if given.percentile == Quantization.percentile else {"percentile": Quantization.percentile}
    return {"range": method, **reset}


def _for_clipping(given: Quantization, layers: Sequence[LayerNoise]) -> Iterator[Remedy]:
    share = _share(layers, NoiseCause.CLIPPING)
    if given.range == "percentile":
        yield Remedy(share, "the percentile clips values that matter", "quantization", _range(given, "mse"))
    elif given.range == "mse":
        yield Remedy(share, "the ranges clip values that matter", "quantization", {"range": "minmax"})
    if given.channel_scales:
        why = "some channels pass their own calibrated ranges, and are clipped"
        yield Remedy(share, why, "quantization", {"channel_scales": False})
    yield from _wider_activations(
        given, layers, NoiseCause.CLIPPING, "these activations clip, and 16 bits allow more range"
    )


def _for_rounding(given: Quantization, layers: Sequence[LayerNoise]) -> Iterator[Remedy]:
    yield from _wider_activations(given, layers, NoiseCause.ROUNDING, "8 bits are too coarse for these activations")
    if not given.channel_scales:
        why = "one scale is too coarse for a tensor's smaller channels"
        yield Remedy(_share(layers, NoiseCause.ROUNDING), why, "quantization", {"channel_scales": True})


def _for_weights(
    given: Quantization, layers: Sequence[LayerNoise], steps: Mapping[str, LayerGroup], has_wide_weights: bool
) -> Iterator[Remedy]:
    if given.effort == "default":
        why = "the weights can be fitted to the samples"
        yield Remedy(_share(layers, NoiseCause.WEIGHTS), why, "quantization", {"effort": "high"})
    for bits in (4, 8) if has_wide_weights else (4,):
        if rows := _noisiest([row for row in layers if row.weight_bits == bits], NoiseCause.WEIGHTS):
            nodes = [steps[row.tensor].main.node if steps else row.name for row in rows]
            override = {"match": nodes, "weight_bits": 2 * bits}
            why, keys = f"{bits} bits are too coarse for these weights", {"overrides": [*given.overrides, override]}
            yield Remedy(_share(rows, NoiseCause.WEIGHTS), why, "quantization", keys)


def _for_functions(
    mblt: Mblt, settings: Settings, layers: Sequence[LayerNoise], steps: Mapping[str, LayerGroup]
) -> Iterator[Remedy]:
    """Move the body's start or its end past the layer that the NPU computes worst, if some MACs then stay on it."""
    shares = {row.tensor: row.shares[NoiseCause.TABLE] + row.shares[NoiseCause.ARITHMETIC] for row in layers}
    if not steps or not settings.cpu_offload or settings.llm or len(mblt.bodies) > 1:
        return
    graph, step = mblt.graph, max(steps.values(), key=lambda each: shares[each.output.name])
    node, share = step.table or step.nodes[-1], shares[step.output.name]
    why = f'the NPU computes "{node.name}" ({node.op}) badly, so the CPU takes over'

    def kept(moved: set[Node]) -> list[Node]:
        return [each for each in mblt.body.nodes if each not in moved]

    if any(map(macs_of, kept(before := graph.ancestors(step.nodes)))):
        others = [name for name in settings.body.inputs if not before.issuperset(graph.consumers[graph.tensors[name]])]
        yield Remedy(share, f"{why} up to there", "body", {"inputs": [*others, step.output.name]})
    # An end just before the node rounds its argument, which may be the very fault. So the step's start is tried too.
    computing = {layer.node for layer in step.layers}
    for first in dict.fromkeys([next(each for each in step.nodes if each.name in computing), node]):
        if any(map(macs_of, rest := kept(graph.descendants([first, node])))):
            outputs = [tensor.name for tensor in graph.boundary(rest)[1]]
            yield Remedy(share, f'{why} from "{first.name}" on', "body", {"outputs": outputs})


def _wider_activations(
    given: Quantization, layers: Sequence[LayerNoise], cause: NoiseCause, why: str
) -> Iterator[Remedy]:
    if rows := _noisiest([row for row in layers if row.activation_bits == 8], cause):
        override = {"match": [row.tensor for row in rows], "activation_bits": 16}
        yield Remedy(_share(rows, cause), why, "quantization", {"overrides": [*given.overrides, override]})


def _noisiest(layers: Sequence[LayerNoise], cause: NoiseCause) -> list[LayerNoise]:
    ranked, enough = sorted(layers, key=lambda row: -row.shares[cause])[:MOST_LAYERS], ENOUGH * _share(layers, cause)
    return [row for n, row in enumerate(ranked) if _share(ranked[:n], cause) < enough]


def _share(layers: Sequence[LayerNoise], cause: NoiseCause) -> float:
    return sum(row.shares[cause] for row in layers)
