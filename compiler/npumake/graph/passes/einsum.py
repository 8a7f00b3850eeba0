"""Spells out an Einsum of two tensors as a MatMul. Keras writes attention with it."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.spelling import Make, spell_out


def spell_out_einsums(model: ir.Model) -> bool:
    """Rewrite Einsum nodes with operators that the NPU has, and return whether anything changed."""
    return spell_out(model, {"Einsum": _product})


def _product(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    shapes = [v.shape.numpy() for v in (*node.inputs, *node.outputs) if v and v.shape and v.shape.is_static()]
    terms = (node.attributes.get_string("equation") or "").replace(" ", "").replace("->", ",").split(",")
    if not len(terms) == len(shapes) == len(node.inputs) + 1 == 3:
        return None
    a, b, y = labelled = [_labels(term, len(shape)) for term, shape in zip(terms, shapes, strict=True)]
    pairs = {pair for labels, shape in zip(labelled, shapes, strict=True) for pair in zip(labels, shape, strict=True)}
    size = dict(pairs)
    broadcasts, diagonal = len(size) < len(pairs), any(len(set(labels)) < len(labels) for labels in labelled)
    if broadcasts or diagonal or not set(a) ^ set(b) <= set(y):
        return None
    left, right = node.inputs
    if y and y[-1] not in b and constant_of(right) is None:  # The other way round, the product needs no transpose.
        (left, a), (right, b) = (right, b), (left, a)
    batch = [label for label in y if label in a and label in b]
    rows, columns = ([label for label in y if label not in other] for other in (b, a))
    summed = [label for label in a if label not in y]

    def transposed(x: ir.Value | None, old: Sequence[str], new: Sequence[str]) -> ir.Value | None:
        return x if old == new else make("Transpose", x, perm=[old.index(label) for label in new])

    def matrices(x: ir.Value | None, old: list[str], down: list[str], across: list[str]) -> ir.Value:
        sizes = [*(size[label] for label in batch), *(math.prod(map(size.__getitem__, g)) for g in (down, across))]
        return make("Reshape", transposed(x, old, batch + down + across), np.array(sizes, np.int64))

    product = make("MatMul", matrices(left, a, rows, summed), matrices(right, b, summed, columns))
    made = batch + rows + columns
    return transposed(make("Reshape", product, np.array([size[label] for label in made], np.int64)), made, y)


def _labels(term: str, rank: int) -> list[str]:
    """Label an operand's axes. Those of an ellipsis are numbered from its end, as they broadcast."""
    before, _, after = term.partition("...")
    return [*before, *map(str, reversed(range(rank - len(before) - len(after)))), *after]
