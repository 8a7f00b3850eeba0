"""Spells out Where as arithmetic with its mask, and ScatterND with constant indices as moves."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from npumake.graph.interface import MASKED_BELOW
from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.masks import LAYERS, learned_values
from npumake.graph.passes.spelling import Make, Unspellable, made_by, required, shape_of, spell_out, weights_of

_MOST_RUNS = 8
"""Up to so many slices are joined by one Concat. More are interleaved by a Gather."""
_COMBINATIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def spell_out_selections(model: ir.Model) -> bool:
    """Rewrite Where and ScatterND, and return whether anything changed. Attention's masks must be gathered first."""
    learned = {each.name for each in learned_values(model.graph) if each}
    return spell_out(model, {"Where": partial(_where, learned), "ScatterND": _scatter})


def _where(learned: set[str | None], make: Make, node: ir.Node, _: int) -> ir.Value | None:
    """The host turns the mask into zeros and ones. A choice before the first layer costs nothing there, and stays."""
    mask, *choices = required(node, 3)
    if not any(each.name in learned for each in choices):
        return None
    limit, remedy = "finite values of one magnitude", "nothing, near the model's end"
    if mask.name in learned:
        raise Unspellable("mask", "it is computed from a layer's result", "one that the inputs decide", remedy)
    terms = []
    for side, choice in enumerate(choices):
        if (fill := constant_of(choice)) is not None and not (np.abs(fill) < -MASKED_BELOW).all():
            raise Unspellable("choices", f"it fills with {fill.flat[np.abs(fill).argmax()]:g}", limit, remedy)
        if singular := _singularity(choice):
            raise Unspellable("choices", f'"{singular.name}" may give NaN where it is not chosen', limit, remedy)
        if fill is None or fill.any():
            terms.append(make("Mul", choice, make("Cast", make("Not", mask) if side else mask, to=ir.DataType.FLOAT)))
    total, shape = make.plus(*terms) if len(terms) == 2 else terms[0], shape_of(node.outputs[0])
    return total if shape_of(total) == shape else make("Expand", total, np.array(shape, np.int64))


def _singularity(choice: ir.Value) -> ir.Node | None:
    """Find a node since the last layers that may give NaN or infinity, which a product with 0 would not remove."""
    reached, seen = [choice], {choice}
    for value in reached:
        if (node := value.producer()) and node.op_type not in LAYERS:
            exponent = constant_of(node.inputs[1]) if node.op_type == "Pow" else None
            is_polynomial = exponent is not None and bool(((exponent >= 0) & (exponent % 1 == 0)).all())
            is_singular = node.op_type in ("Div", "Log", "Pow", "Reciprocal", "Sqrt") and not is_polynomial
            if is_singular and not _is_guarded(node.inputs[node.op_type == "Div"]):
                return node
            reached += (new := [each for each in filter(None, node.inputs) if each not in seen])
            seen.update(new)
    return None


def _is_guarded(value: ir.Value | None) -> bool:
    """Whether a tensor is a constant without zeros, or has been kept from 0 by a positive one, as in a norm."""
    if (array := constant_of(value)) is not None:
        return bool(array.all())
    if node := made_by(value, "Sqrt", "Expand"):
        return _is_guarded(node.inputs[0])
    if not (node := made_by(value, "Add", "Clip", "Max")):
        return False
    *others, guard = sorted(node.inputs[:2], key=lambda each: constant_of(each) is not None)
    is_positive = (array := constant_of(guard)) is not None and bool((array > 0).all())
    return is_positive and (node.op_type != "Add" or bool(made_by(others[0], *_NOT_NEGATIVE)))


_NOT_NEGATIVE = ("Abs", "Exp", "ReduceL1", "ReduceMean", "ReduceSum", "ReduceSumSquare", "Relu", "Sigmoid", "Sqrt")
"""A sum or a mean that is about to be guarded is taken to be one of squares or of counts."""


def _scatter(make: Make, node: ir.Node, _: int) -> ir.Value:
    data, given, updates = required(node, 3)
    shape, indices = shape_of(data), weights_of(given)
    indexed, rest = shape[: indices.shape[-1]], shape[indices.shape[-1] :]
    if not indices.size:
        return data
    places = indices.reshape(-1, len(indexed)) % indexed
    flat = np.ravel_multi_index(tuple(places.T), indexed)
    if len(np.unique(flat)) < len(flat):
        raise Unspellable("indices", "some are repeated", "each at most once", "combine the updates first")
    by_axis = [[*dict.fromkeys(column)] for column in places.T.tolist()]
    is_box = math.prod(map(len, by_axis)) == len(flat)
    if not (is_box and np.array_equal(np.ravel_multi_index(np.ix_(*by_axis), indexed).ravel(), flat)):
        data, by_axis = make.reshape(data, -1, *rest), [flat.tolist()]
    combination = _COMBINATIONS.get(node.attributes.get_string("reduction", "none"))
    updates = make.reshape(updates, *map(len, by_axis), *rest)
    return make.reshape(_assigned(make, data, updates, by_axis, 0, combination), *shape)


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
