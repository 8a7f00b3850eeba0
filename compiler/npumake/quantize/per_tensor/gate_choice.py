"""Decides which gated activations are worth the operator that frees their channels to be scaled."""

from collections import Counter

from npumake.quantize.per_tensor.gates import gated_activations, with_free_gates
from npumake.quantize.per_tensor.model import NoiseModel, Scaling
from npumake.quantize.per_tensor.widths import QUIET, node_time

LEAST_RETURN_OF_A_GATE = 4
"""It must take away this many per cent of the noise for each per cent that it adds to the time."""


def with_worthwhile_gates(tied: NoiseModel) -> tuple[NoiseModel, Scaling]:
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
    for index in sorted(range(len(gates)), key=lambda each: -gains[each] / costs[each]):
        after = max(noise - gains[index], sum(new.values()))
        if (after + QUIET) * (1 + costs[index]) ** LEAST_RETURN_OF_A_GATE < noise + QUIET:
            chosen.append(gates[index])
            noise = after
    model = NoiseModel(with_free_gates(body, chosen), tied.rules, tied.settings) if chosen else tied
    return model, model.scaling(()) if chosen else before


def _noises(model: NoiseModel, scaling: Scaling) -> dict[str, float]:
    """The predicted noise at 8 bits, by the name of each rounded tensor and of each weighted node."""
    noises = {node.name: noise for node, noise in scaling.weight_noise.items()}
    for group in model.groups:
        noises |= {t.name: float(each) for t, each in zip(group.origins, scaling.ranges[group].noise, strict=True)}
    return noises
