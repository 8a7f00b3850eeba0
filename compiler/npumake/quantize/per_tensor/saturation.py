"""Finds where clipping is harmless: past a function's own bounds, and where what reads a tensor has gone flat."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from npumake.graph.model import Graph, Node
from npumake.lowering.regions import TableRegion, table_regions
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Gains
from npumake.quantize.per_tensor.body import CLAMPS, FloatBody
from npumake.quantize.per_tensor.editor import GraphEditor
from npumake.quantize.per_tensor.profile import TensorProfile

FLAT_ENOUGH = 1 / 256
"""The change, as a share of its results' usual size, below which a function counts as flat."""
MASK_DEPTH = 16
"""How far below every score a masked one must lie. Its probability is then under 2**-23 of theirs."""
_REACHES = np.concatenate([np.arange(1, 129) / 8, np.exp2(np.arange(17, 81) / 4)])


def with_limits(body: FloatBody, masking: Collection[str]) -> FloatBody:
    """`masking` names the nodes that add an attention mask to scores."""
    body = _with_shallow_masks(body, masking)
    graph, profiles = body.graph, dict(body.profiles)
    for region in _functions(graph):
        result, argument = region.nodes[-1].output, region.argument
        profiles[result.name] = profiles[result.name].bounded(_bounds(region))
        before, is_clamp = profiles.get(argument.name), region.nodes[0].op in CLAMPS
        if before and before.channels == profiles[result.name].channels and not is_clamp:
            profiles[result.name] = replace(profiles[result.name], longest_leap=before.spread)
        is_private = set(graph.consumers[argument]) <= set(region.nodes) and argument not in graph.outputs
        if is_private and argument.name in profiles:
            usual = np.sqrt(np.median(profiles[result.name].seen.power))
            profiles[argument.name] = profiles[argument.name].within(flat_beyond(region, usual * FLAT_ENOUGH))
    for node in (each for each in graph.nodes if each.op == "Softmax"):
        profiles[node.output.name] = profiles[node.output.name].bounded(np.array([0, 1]))
    for node in (each for each in graph.nodes if each.op == "Clip"):
        ceiling = _bounds(TableRegion(node.inputs[0], (node,)))[1]
        profiles[node.output.name] = replace(profiles[node.output.name], ceiling=ceiling)
    return replace(body, profiles=profiles)


def flat_beyond(function: TableRegion, tolerance: float) -> Array:
    """How far below and above 0 the function's argument must go, for all further results to be within `tolerance`."""
    values = np.stack([np.broadcast_to(function(side * _REACHES), _REACHES.shape) for side in (-1, 1)])
    with np.errstate(invalid="ignore"):
        spread = np.subtract(*(each.accumulate(values[:, ::-1], axis=1) for each in (np.maximum, np.minimum)))[:, ::-1]
    is_flat = (spread <= tolerance) & (_REACHES[-1] / 16 > _REACHES)
    return np.where(is_flat.any(1), _REACHES[is_flat.argmax(1)], np.inf)


def _functions(graph: Graph) -> Iterator[TableRegion]:
    """The groups of nodes that are one function of one tensor, and the bounded activations by themselves."""
    yield from table_regions(graph, graph.nodes, graph.outputs)
    for node in graph.nodes:
        if node.op in ("Clip", "HardSigmoid", "Relu", "Sigmoid", "Tanh"):
            yield TableRegion(node.inputs[0], (node,))


def _bounds(function: TableRegion) -> Array:
    """How far below and above 0 the function's results can go. A side on which they still grow has no bound."""
    inner = np.linspace(-16, 16, 4097)
    near, far = (function(np.concatenate([inner, -each, each])) for each in (_REACHES[:-8], _REACHES))
    if not np.isfinite(far).all():
        return np.full(2, np.inf)
    near, far = (np.maximum([-each.min(), each.max()], 0) for each in (near, far))
    return np.where(far <= near * (1 + 1e-6), far, np.inf)


def _with_shallow_masks(body: FloatBody, masking: Collection[str]) -> FloatBody:
    """Make attention masks only as deep as they need to be, since they share a grid with the scores."""
    graph, profiles, depths = body.graph, dict(body.profiles), dict[Node, float]()
    for add in (node for node in graph.nodes if node.name in masking):
        scores, masked = profiles[add.inputs[0].name], profiles[add.output.name]
        low, high = (scores.slots.peak + 4 * scores.slots.tail).max(1)
        depths[add] = float(low + high + MASK_DEPTH)
        alike = scores.along(masked.axis, masked.channels, scores.axis == masked.axis)
        profiles[add.output.name] = _down_to(replace(alike, gains=masked.gains), low + MASK_DEPTH)
    masks = {add.inputs[1].name for add in depths} & profiles.keys()
    for name in masks:
        mask = profiles[name].along(0, 1, False)
        seen = replace(mask.seen, mean=np.zeros(1), power=np.ones(1))
        profiles[name] = _down_to(TensorProfile(seen, mask.samples, Gains.of(np.zeros(1))), max(depths.values()))
    editor = GraphEditor(graph, body.sources)
    for node in graph.nodes:
        is_deep = node in depths and (constant := node.inputs[1]).is_constant
        editor.keep(
            node, {1: editor.constant(constant.name, np.maximum(constant.array, -depths[node]))} if is_deep else {}
        )
    masks |= {add.output.name for add in depths}
    return replace(body, graph=editor.graph() if depths else graph, profiles=profiles, masks=frozenset(masks))


def _down_to(profile: TensorProfile, depth: float) -> TensorProfile:
    """The profile of values that go down to exactly `-depth`, and are meant to clip there."""
    seen = replace(profile.seen, lows=np.full(profile.seen.lows.shape, -depth))
    return replace(profile, seen=seen, limit=np.array([depth, np.inf]))
