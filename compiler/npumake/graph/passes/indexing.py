"""Spells out the scatters and gathers whose indices are constant, as slices and concatenations.

Exporters write an assignment to a slice as a scatter that lists every element of it.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.spelling import (
    Make,
    Unspellable,
    inputs_of,
    refuse,
    required,
    shape_of,
    spell_out,
    weights_of,
)
from npumake.numerics import Array

_MOST_RUNS = 8
"""Up to so many slices are joined by one Concat. More are interleaved by a Gather."""
_COMBINATIONS = {"none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def spell_out_indexing(model: ir.Model) -> bool:
    """Rewrite scatters, GatherElements and GatherND, and return whether anything changed."""
    scatters = dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _scatter) | {"TensorScatter": _cache_update}
    return spell_out(model, scatters | dict.fromkeys(("GatherElements", "GatherND"), _gather))


def _places(node: ir.Node) -> Array:
    """Return a row for each element or slice that a node names, with its position along the data's first axes."""
    indices = weights_of(node.inputs[1])
    if not node.op_type.endswith("ND"):
        positions = np.indices(indices.shape)
        positions[node.attributes.get_int("axis", 0)] = indices
        indices = np.moveaxis(positions, 0, -1)
    refuse(batch_dims=node.attributes.get_int("batch_dims"), **{"empty indices": not indices.size})
    return np.asarray(indices.reshape(-1, indices.shape[-1]) % shape_of(node.inputs[0])[: indices.shape[-1]])


def _as_box(make: Make, data: ir.Value, places: Array) -> tuple[ir.Value, list[list[int]]]:
    """Return positions along each axis whose combinations are the places, merging the axes if none do."""
    indexed, rest = shape_of(data)[: places.shape[1]], shape_of(data)[places.shape[1] :]
    flat, by_axis = np.ravel_multi_index(tuple(places.T), indexed), [[*dict.fromkeys(x)] for x in places.T.tolist()]
    has_the_size = math.prod(map(len, by_axis)) == len(flat)
    if has_the_size and np.array_equal(np.ravel_multi_index(np.ix_(*by_axis), indexed).ravel(), flat):
        return data, by_axis
    return make.reshape(data, -1, *rest), [flat.tolist()]


def _gather(make: Make, node: ir.Node, _: int) -> ir.Value:
    data, by_axis = _as_box(make, next(required(node, 1)), _places(node))
    for axis, positions in enumerate(by_axis):
        data = make.take(data, positions, axis)
    return make.reshape(data, *shape_of(node.outputs[0]))


def _scatter(make: Make, node: ir.Node, _: int) -> ir.Value:
    (whole, _indices, updates), places = required(node, 3), _places(node)
    data, by_axis = _as_box(make, whole, places)
    if any(len({*positions}) < len(positions) for positions in by_axis):
        raise Unspellable("indices", "some are repeated", "each at most once", "combine the updates first")
    reduction = node.attributes.get_string("reduction", "none")
    refuse(**{f"the reduction {reduction}": reduction not in _COMBINATIONS})
    updates = make.reshape(updates, *map(len, by_axis), *shape_of(data)[len(by_axis) :])
    return make.reshape(_assigned(make, data, updates, by_axis, 0, _COMBINATIONS[reduction]), *shape_of(whole))


def _cache_update(make: Make, node: ir.Node, rank: int) -> ir.Value:
    """TensorScatter writes each sequence's new rows into its cache, from a position of its own."""
    (cache, rows), given, axis = required(node, 2), inputs_of(node, 3)[2], node.attributes.get_int("axis", -2) % rank
    shape, starts = shape_of(cache), weights_of(given) if given else np.zeros(1, int)
    refuse(**{"a position for each sequence": np.ptp(starts)})
    positions = (starts[0] + np.arange(shape_of(rows)[axis])) % shape[axis]
    return _assigned(make, cache, rows, [*([*range(n)] for n in shape[:axis]), positions.tolist()], 0, None)


def _assigned(
    make: Make, data: ir.Value, updates: ir.Value, by_axis: Sequence[list[int]], axis: int, combination: str | None
) -> ir.Value:
    """Write `updates` into the box of `data` that has these positions along each axis, from `axis` on."""
    if axis == len(by_axis):
        return make(combination, data, updates) if combination else updates
    positions, size = by_axis[axis], shape_of(data)[axis]
    new = _assigned(make, make.take(data, positions, axis), updates, by_axis, axis + 1, combination)
    sources = np.arange(size)
    sources[positions] = size + np.arange(len(positions))
    edges = [0, *(np.flatnonzero((np.diff(sources) != 1) | (sources[1:] == size)) + 1), size]
    if len(edges) > _MOST_RUNS + 1:
        return make.take(make.concat([data, new], axis), sources.tolist(), axis)
    runs = [sources[start:stop] for start, stop in pairwise(edges)]
    parts = [(data, run) if run[0] < size else (new, run - size) for run in runs]
    return make.concat([make.take(source, run.tolist(), axis) for source, run in parts], axis)
