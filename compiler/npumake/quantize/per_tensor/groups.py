"""Which tensors share a grid, and the range that suits them best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npumake.config.settings import Quantization
from npumake.graph.model import Node, Tensor
from npumake.lowering.encodings import data_of, fill_of
from npumake.numerics import Array
from npumake.quantize.per_tensor.body import FloatBody, only_picks
from npumake.quantize.per_tensor.graph import Grid
from npumake.quantize.per_tensor.profile import TensorProfile
from npumake.quantize.per_tensor.rules import PerTensorRules
from npumake.quantize.ties import components

_RATIOS = np.exp2(np.concatenate([np.arange(-32, -8, 2), np.arange(-8, 17)]) / 8)
"""The reaches tried on each side, as multiples of the furthest peak."""


@dataclass(frozen=True, eq=False)
class Group:
    """Tensors that are stored on one grid."""

    tensors: list[Tensor]
    origins: list[Tensor]
    """Those among them whose values are rounded. The others only pick from these."""
    inner: list[Node]
    """The nodes that read and write nothing else."""
    writers: list[Node]
    readers: list[Node]
    span: Array
    """How far below and above 0 the constants go that are joined into it."""


def groups_of(body: FloatBody, rules: PerTensorRules) -> list[Group]:
    graph = body.graph
    tensors = [*graph.inputs, *graph.producer]
    numbers = {tensor: number for number, tensor in enumerate(tensors)}
    inner = {n for n in graph.nodes if only_picks(n) or body.is_fused_clamp(n) or n.op in rules.same_grid}
    joined = [np.array([[numbers[t]] for t in (*n.operands, *n.outputs)]) for n in graph.nodes if n in inner]
    labels = components(len(tensors), joined)
    groups = [Group([], [], [], [], [], np.zeros(2)) for _ in range(labels.max() + 1)]
    for tensor in tensors:
        group, node = groups[labels[numbers[tensor]]], graph.producer.get(tensor)
        group.tensors.append(tensor)
        if node is None or not (only_picks(node) or body.clamp_of(node)):
            group.origins.append(tensor)
        if node and tensor is node.output:
            (group.inner if node in inner else group.writers).append(node)
        if node and only_picks(node):
            for joining in [t.array for t in data_of(node) if t.is_constant] + [fill_of(node)] * (node.op == "Pad"):
                np.maximum(group.span, [-np.min(joining, initial=0), np.max(joining, initial=0)], out=group.span)
        group.readers.extend(n for n in graph.consumers[tensor] if n not in inner and n not in group.readers)
    return groups


@dataclass(frozen=True)
class Range:
    reach: Array
    """How far below and above 0 it goes."""
    noise: Array
    """By origin: the share of the outputs' power that rounding and clipping are predicted to add."""


Scaled = Sequence[tuple[TensorProfile, Array]]
"""A group's origins, each with the factors of its channels."""


def narrow_range(origins: Scaled, span: Array, settings: Quantization, is_symmetric: bool) -> Range:
    """The 8-bit range with the least predicted noise, or the one that the settings prescribe."""
    peak = _furthest([profile.peak * factors for profile, factors in origins], span)
    if settings.range == "mse" and origins[0][0].samples:
        extent = _furthest([profile.extent * factors for profile, factors in origins], span)
        limit = _furthest([profile.limit[:, None] * factors for profile, factors in origins], span)
        tried = np.clip(np.concatenate([_RATIOS[:, None] * peak, [extent]]), span, limit)
    elif settings.range == "percentile":
        tried = np.maximum(np.minimum(_percentile(origins, settings.percentile), peak), span)[None]
    else:
        tried = peak[None]
    tried = _under_ceilings(tried, origins, span)
    if is_symmetric:
        tried = np.unique(tried)[:, None].repeat(2, axis=1) if len(tried) > 1 else tried.max() + 0 * tried
        tried = tried[tried[:, 0] >= span.max()]
    return best_range(origins, tried, is_symmetric)


def best_range(origins: Scaled, tried: Array, is_symmetric: bool) -> Range:
    """The best of these reaches, which are [candidate, side]. Unless it is symmetric, each side has its own choice."""
    clipping = np.stack([profile.clipping(tried[..., None] / factors).sum(2) for profile, factors in origins])
    gains = np.array([(profile.rounding_gain / factors**2).sum() for profile, factors in origins]) / (12 * 255**2)
    below, above = clipping.sum(0).T
    costs = gains.sum() * np.add.outer(*tried.T) ** 2 + np.add.outer(below, above)
    low, high = [costs.diagonal().argmin()] * 2 if is_symmetric else np.unravel_index(costs.argmin(), costs.shape)
    reach = np.array([tried[low, 0], tried[high, 1]])
    return Range(reach, gains * reach.sum() ** 2 + clipping[:, low, 0] + clipping[:, high, 1])


def wide_reach(origins: Scaled, span: Array, headroom: float) -> Array:
    """The reach of a 16-bit range, which clips nothing that is at all likely."""
    headroom = headroom if origins[0][0].samples else 1
    reaches = []
    for profile, factors in origins:
        likely = np.minimum(np.maximum(profile.extent, profile.slots.peak), 2 * profile.limit[:, None])
        reaches.append(np.minimum(likely * headroom, profile.bound[:, None]) * factors)
    return _under_ceilings(_furthest(reaches, span), origins, span)


def grid_for(reach: Array, bits: int, is_symmetric: bool) -> Grid:
    """The grid that covers this range, with 0 as one of its values."""
    below, above = reach if reach.sum() > 1e-24 else (1e-24 * reach.any() or 2.0**-10,) * 2
    if is_symmetric:
        return Grid(bits, float(np.float32(max(below, above) / (2 ** (bits - 1) - 1))), 0)
    steps = 2**bits - 1
    zero = int(np.clip(np.rint(below / (below + above) * steps), below > 0, steps - (above > 0)))
    scale = max(below / zero if zero else 0, above / (steps - zero) if zero < steps else 0)
    return Grid(bits, float(np.float32(scale)), zero - 2 ** (bits - 1))


def _furthest(reaches: Sequence[Array], span: Array) -> Array:
    return np.asarray(np.max([span, *(each.max(1) for each in reaches)], axis=0))


def _under_ceilings(reach: Array, origins: Scaled, span: Array) -> Array:
    """A range that went past a Clip's end would waste steps, and leave that Clip to run as an operator of its own."""
    return np.asarray(np.minimum(reach, [np.inf, max(span[1], *(profile.ceiling for profile, _ in origins))]))


def _percentile(origins: Scaled, per_cent: float) -> Array:
    """Each origin's channels are cut at the percentile of all its values."""
    reaches = []
    for profile, factors in origins:
        low, high = profile.seen.percentiles(per_cent)
        kept = np.minimum(np.maximum([[-low], [high]], 0), profile.peak)
        reaches.append((kept if kept.sum() > profile.peak.sum() * 1e-6 else profile.peak) * factors)
    return _furthest(reaches, np.zeros(2))
