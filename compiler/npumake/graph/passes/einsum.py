"""Spells out Einsum with MatMul, sums and moves. Keras writes attention with it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.shapes import infer_shapes, static_shape
from npumake.graph.passes.spelling import Make, shape_of, spell_out
from npumake.graph.passes.windows import explicit_windows


class _Term(NamedTuple):
    value: ir.Value
    labels: list[str]


def spell_out_einsums(model: ir.Model) -> bool:
    """Rewrite Einsum nodes with operators that the NPU has, and return whether anything changed."""
    return spell_out(model, {"Einsum": _einsum})


def spell_out_irregular_einsums(model: ir.Model) -> None:
    """Rewrite the valid equations that onnxruntime refuses, or for which ONNX infers a wrong shape."""
    if not any(node.op_type == "Einsum" and _irregular(node) for node in model.graph):
        return
    explicit_windows(model)  # Until then, the shapes after some windows are wrong.
    while spell_out(
        model, {"Einsum": lambda make, node, rank: _einsum(make, node, rank) if _irregular(node) else None}
    ):
        infer_shapes(model)


def _irregular(node: ir.Node) -> bool:
    """Whether an equation broadcasts, leaves an ellipsis out of its result, or has capitals and no result."""
    shapes, (left, arrow, right) = [*map(static_shape, node.inputs)], _sides(node)
    if any(shape is None or 0 in shape for shape in shapes) or not (parsed := _parse(node)):
        return False
    pairs = {pair for term in parsed[0] for pair in zip(term.labels, shape_of(term.value), strict=True)}
    ellipses = {
        sum(map(str.isdigit, term.labels)) for term, text in zip(parsed[0], left.split(","), strict=True) if "." in text
    }
    is_ambiguous = not arrow and left != left.lower()
    return len(dict(pairs)) < len(pairs) or len(ellipses) > 1 or ("." in left) != ("." in right) or is_ambiguous


def _sides(node: ir.Node) -> tuple[str, str, str]:
    return (node.attributes.get_string("equation") or "").replace(" ", "").partition("->")


def _parse(node: ir.Node) -> tuple[list[_Term], list[str]] | None:
    """Label the axes of the operands and of the result. An equation that does not fit its operands gives None."""
    (left, arrow, right), operands = _sides(node), [*filter(None, node.inputs)]
    if len(texts := left.split(",")) != len(operands):
        return None
    terms = [_Term(x, _labels(text, len(shape_of(x)))) for x, text in zip(operands, texts, strict=True)]
    every = {label for term in terms for label in term.labels}
    if not arrow:
        right = "..." + "".join(sorted(label for label in every if label.isalpha() and left.count(label) == 1))
    result = _labels(right, len(right.replace("...", "")) + sum(map(str.isdigit, every)))
    if any(len(term.labels) != len(shape_of(term.value)) for term in terms) or len(every & {*result}) < len(result):
        return None
    pairs = {pair for term in terms for pair in zip(term.labels, shape_of(term.value), strict=True) if pair[1] > 1}
    return (terms, result) if len(dict(pairs)) == len(pairs) else None


def _labels(text: str, rank: int) -> list[str]:
    """Label an operand's axes. Those of an ellipsis are numbered from its end, as they broadcast."""
    before, ellipsis, after = text.partition("...")
    return [*before, *map(str, reversed(range(rank - len(before) - len(after) if ellipsis else 0))), *after]


def _einsum(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    if not (parsed := _parse(node)):
        return None
    terms, result = parsed
    size = dict(sorted(pair for term in terms for pair in zip(term.labels, shape_of(term.value), strict=True)))
    held, *waiting = (_plain(make, term, size) for term in terms)
    while waiting:
        other = waiting.pop(0)
        held = _product(make, held, other, size, [*result, *(label for term in waiting for label in term.labels)])
    held = _summed(make, held, result)
    return make.reshape(_arranged(make, held, [x for x in result if x in held.labels]), *map(size.__getitem__, result))


def _arranged(make: Make, term: _Term, labels: Sequence[str]) -> ir.Value:
    return make.transpose(term.value, *map(term.labels.index, labels))


def _plain(make: Make, term: _Term, size: dict[str, int]) -> _Term:
    """Drop an operand's axes that broadcast, and take the diagonal of those that share a label."""
    labels = [label for label, n in zip(term.labels, shape_of(term.value), strict=True) if n == size[label]]
    x = make.reshape(term.value, *map(size.__getitem__, labels))
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        pair, n = [axis for axis, label in enumerate(labels) if label == twice][:2], size[twice]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        labels = [*(labels[axis] for axis in others), twice]
        squares = make.reshape(make.transpose(x, *others, *pair), *map(size.__getitem__, labels[:-1]), n * n)
        x = make.take(squares, range(0, n * n, n + 1), len(others))
    return _Term(x, labels)


def _summed(make: Make, term: _Term, needed: Sequence[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    x = make("ReduceSum", term.value, axes=axes, keepdims=0) if axes else term.value
    return _Term(x, [label for label in term.labels if label in needed])


def _product(make: Make, a: _Term, b: _Term, size: dict[str, int], needed: Sequence[str]) -> _Term:
    a, b = _summed(make, a, [*needed, *b.labels]), _summed(make, b, [*needed, *a.labels])
    kept = [label for label in dict.fromkeys(needed) if label in a.labels + b.labels]
    if kept and kept[-1] not in b.labels and constant_of(b.value) is None:  # Then the product needs no transpose.
        a, b = b, a
    batch = [label for label in kept if label in a.labels and label in b.labels]
    rows, columns = ([label for label in kept if label not in other.labels] for other in (b, a))
    summed = [label for label in a.labels if label not in kept]

    def matrices(term: _Term, down: list[str], across: list[str]) -> ir.Value:
        sizes = [*(size[label] for label in batch), *(math.prod(map(size.__getitem__, g)) for g in (down, across))]
        return make.reshape(_arranged(make, term, batch + down + across), *sizes)

    product, made = make("MatMul", matrices(a, rows, summed), matrices(b, summed, columns)), batch + rows + columns
    return _Term(make.reshape(product, *map(size.__getitem__, made)), made)
