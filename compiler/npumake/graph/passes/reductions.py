"""Spells out the reductions that the operator table lacks, and those too long for one instruction."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.norms import LONGEST_ROW
from npumake.graph.passes.shapes import static_shape
from npumake.graph.passes.spelling import (
    Make,
    Recipe,
    attributes_of,
    inputs_of,
    made_by,
    required,
    shape_of,
    spell_out,
    weights_of,
)

MOST_TERMS = 250_000
"""The terms of one reduction that 1 MiB of SRAM holds twice over, at two bytes each."""
_STAGES = {
    "GlobalAveragePool": ("ReduceMean", "ReduceMean"),
    "GlobalMaxPool": ("ReduceMax", "ReduceMax"),
    "ReduceL1": ("ReduceL1", "ReduceSum"),
    "ReduceSumSquare": ("ReduceSumSquare", "ReduceSum"),
    **{op: (op, op) for op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")},
}


def spell_out_reductions(model: ir.Model) -> bool:
    """Rewrite LogSoftmax and the logarithmic and Lp reductions, and return whether anything changed."""
    return spell_out(model, _RECIPES)


def split_long_reductions(model: ir.Model) -> bool:
    """Give norms with long rows a form that no instruction has to hold a row for, and return whether any changed."""
    return spell_out(model, {"ReduceMean": _long_variance}) | spell_out(model, dict.fromkeys(_STAGES, _in_two_stages))


def _axes(node: ir.Node, rank: int) -> list[int]:
    if node.op_type.startswith("Global"):
        return [*range(2, rank)]
    given = inputs_of(node, 2)[1]
    axes = weights_of(given).tolist() if given else node.attributes.get_ints("axes")
    every = () if node.attributes.get_int("noop_with_empty_axes") else range(rank)
    return sorted({axis % rank for axis in axes or every})


def _terms(node: ir.Node, rank: int) -> int:
    """Count the terms of each result of a reduction, or give 0 where that is not known before the model runs."""
    shape, is_fixed = static_shape(node.inputs[0]), static_shape(node.outputs[0]) is not None
    is_fixed &= all(constant_of(each) is not None for each in filter(None, node.inputs[1:]))
    return math.prod(shape[axis] for axis in _axes(node, rank)) if shape and is_fixed else 0


def _long_variance(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    """ReduceSumSquare keeps its squares in 16 bits, and is no part of the pattern that becomes one instruction."""
    square = made_by(node.inputs[0], "Mul", "Pow")
    if not square or (terms := _terms(node, rank)) <= LONGEST_ROW:
        return None
    x, other = square.inputs
    exponent = constant_of(other)
    if not (x is other if square.op_type == "Mul" else exponent is not None and exponent.tolist() in (2, [2])):
        return None
    return make.scaled(make("ReduceSumSquare", x, *node.inputs[1:], **attributes_of(node)), 1 / terms)


def _in_two_stages(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    if _terms(node, rank) <= MOST_TERMS:
        return None
    (x,), axes, (first, second) = required(node, 1), _axes(node, rank), _STAGES[node.op_type]
    shape, last = shape_of(x), axes[-1]
    if len(axes) == 1 or shape[last] > MOST_TERMS:
        rows = max(n for n in range(1, math.isqrt(shape[last]) + 1) if shape[last] % n == 0)
        if rows == 1:
            return None
        x, axes = make.reshape(x, *shape[:last], rows, -1, *shape[last + 1 :]), [*axes, last + 1]
    return make.reshape(make(second, make(first, x, axes=axes[-1:]), axes=axes[:-1]), *shape_of(node.outputs[0]))


def _log_sum_exp(make: Make, x: ir.Value, axes: Sequence[int]) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Return the largest terms, `x` less those, and the logarithm of the sum of that difference's exponentials.

    The exponentials are squares of exp(x / 2), so that terms far below one step of 8 bits still count.
    """
    largest = make("ReduceMax", x, axes=axes)
    shifted = make("Sub", x, largest)
    return largest, shifted, make("Log", make("ReduceSumSquare", make("Exp", make("Mul", shifted, 0.5)), axes=axes))


def _log_softmax(make: Make, node: ir.Node, rank: int) -> ir.Value:
    (x,), axis = required(node, 1), node.attributes.get_int("axis", -1 if make.opset >= 13 else 1) % rank
    return make("Sub", *_log_sum_exp(make, x, [axis] if make.opset >= 13 else range(axis, rank))[1:])


def _reduce_log_sum_exp(make: Make, node: ir.Node, rank: int) -> ir.Value:
    (x,), axes = required(node, 1), _axes(node, rank)
    return make.reshape(make("Add", *_log_sum_exp(make, x, axes)[::2]), *shape_of(node.outputs[0])) if axes else x


def _reduce_log_sum(make: Make, node: ir.Node, rank: int) -> ir.Value:
    (x,), axes = required(node, 1), _axes(node, rank)
    return make("Log", make("ReduceSum", x, axes=axes, keepdims=node.attributes.get_int("keepdims")) if axes else x)


def _lp_pool(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    x, p = node.inputs[0], node.attributes.get_int("p", 2)
    if node.attributes.get_int("ceil_mode") or (make.opset < 19 and "dilations" in node.attributes):
        return None
    powers = make("Pow", make("Abs", x), float(p))
    if node.op_type == "GlobalLpPool":
        return make("Pow", make("ReduceSum", powers, axes=range(2, rank)), 1 / p)
    mean = make("AveragePool", powers, count_include_pad=1, **attributes_of(node, "p"))
    return make("Pow", make.scaled(mean, math.prod(node.attributes.get_ints("kernel_shape", ()))), 1 / p)


_RECIPES: dict[str, Recipe] = {
    "GlobalLpPool": _lp_pool,
    "LogSoftmax": _log_softmax,
    "LpPool": _lp_pool,
    "ReduceLogSum": _reduce_log_sum,
    "ReduceLogSumExp": _reduce_log_sum_exp,
}
