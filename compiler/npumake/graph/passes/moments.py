"""Centres a tensor before a norm squares or scales it.

TensorFlow and Keras write the variance as mean(x²) - mean(x)², and the norm as x·g + (b - mean(x)·g). Both are small
differences of large numbers, which quantizing destroys. Centred, they are also the form that the NPU's LayerNorm takes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import pattern

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.spelling import Make, spell_out

Bindings = dict[str, Any]
"""The values that a pattern's variables and named outputs matched."""


def _mean(op: Any, x: Any, name: str = "mean") -> Any:
    return op.ReduceMean(x, _allow_other_inputs=True, _outputs=[name])


def _square(op: Any, x: Any) -> Any:
    return pattern.OrValue([op.Mul(x, x), op.Pow(x, pattern.Constant(2, rel_tol=0, abs_tol=0))])


def _in_any_order(*forms: Callable[..., Any]) -> list[pattern.Pattern]:
    """Make a pattern of each form for every order of the operands of its sums and products."""
    return [each for form in forms for each in pattern.RewriteRule(form, form).commute()]


_VARIANCE = [pattern.Pattern(lambda op, x, y: op.Sub(_mean(op, _square(op, x), "power"), _square(op, _mean(op, y))))]
_CLAMPED = [
    pattern.Pattern(lambda op, x: op.Relu(_mean(op, _square(op, x)))),
    pattern.Pattern(lambda op, x: op.Max(_mean(op, _square(op, x)), pattern.Constant(0, abs_tol=0))),
]
_UNCENTRED = _in_any_order(
    lambda op, x, gain, bias: op.Add(op.Mul(x, gain), op.Sub(bias, op.Mul(_mean(op, x), gain))),
    lambda op, x, gain, bias: op.Add(op.Mul(x, gain), op.Add(op.Mul(op.Neg(_mean(op, x)), gain), bias)),
    lambda op, x, gain: op.Add(op.Mul(x, gain), op.Mul(op.Neg(_mean(op, x)), gain)),
)
_GAIN_FIRST = _in_any_order(lambda op, x, mean, gain: op.Mul(op.Sub(x, mean, _outputs=["centred"]), gain))


def centre_moments(model: ir.Model) -> bool:
    """Rewrite variances and norms to work on centred tensors, and return whether anything changed."""

    def recipe(forms: list[pattern.Pattern], rewrite: Any, make: Make, node: ir.Node, _: int) -> ir.Value | None:
        matches = (form.match(model, model.graph, node, check_nodes_are_removable=False) for form in forms)
        return next(filter(None, (rewrite(make, match.bindings) for match in matches if match)), None)

    rules = {
        "Sub": (_VARIANCE, _variance),
        "Max": (_CLAMPED, _unclamped),
        "Relu": (_CLAMPED, _unclamped),
        "Add": (_UNCENTRED, _centred_first),
        "Mul": (_GAIN_FIRST, _gain_last),
    }
    return spell_out(model, {op: partial(recipe, *rule) for op, rule in rules.items()})


def _variance(make: Make, found: Bindings) -> ir.Value | None:
    x, axes = found["x"], _axes(found["mean"])
    # Keras subtracts the mean twice over, which gives two tensors that are the same.
    is_same = (_operands(x, "Sub") or x) == (_operands(found["y"], "Sub") or found["y"])
    if not (axes and axes == _axes(found["power"]) and is_same):
        return None
    source, mean = _operands(x, "Sub") or (None, None)
    is_centred = mean and _operands(mean, "ReduceMean")[:1] == (source,) and _axes(mean) == axes
    centred = x if is_centred else make("Sub", x, found["mean"])
    return make("ReduceMean", make("Mul", centred, centred), axes=axes)


def _unclamped(make: Make, found: Bindings) -> ir.Value:
    """A mean of squares needs no guard against being negative."""
    return make("Identity", found["mean"])


def _centred_first(make: Make, found: Bindings) -> ir.Value:
    y = _scaled(make, make("Sub", found["x"], found["mean"]), found["gain"])
    return make("Add", y, found["bias"]) if "bias" in found else y


def _gain_last(make: Make, found: Bindings) -> ir.Value | None:
    return _scaled(make, found["centred"], found["gain"]) if _factors(found["gain"]) else None


def _scaled(make: Make, x: ir.Value, gain: ir.Value) -> ir.Value:
    for factor in _factors(gain) or [gain]:
        x = make("Mul", x, factor)
    return x


def _factors(gain: ir.Value) -> tuple[ir.Value, ...]:
    """Split a gain into the reciprocal deviation and the learnt gain, where it is their product."""
    pairs = (pair, pair[::-1]) if (pair := _operands(gain, "Mul")) else ()
    return next((p for p in pairs if _operands(p[0], "Reciprocal") and constant_of(p[1]) is not None), ())


def _axes(mean: ir.Value) -> list[int]:
    """Return the axes that a ReduceMean reduces and keeps, or none if they are not known."""
    node = mean.producer()
    assert node is not None
    x, axes = node.inputs[0], constant_of(node.inputs[1]) if node.inputs[1:] else node.attributes.get_ints("axes")
    if x is None or x.shape is None or axes is None or not node.attributes.get_int("keepdims", 1):
        return []
    return sorted(int(axis) % len(x.shape) for axis in axes)


def _operands(value: ir.Value, op: str) -> tuple[ir.Value, ...]:
    """Return the inputs of the node that makes `value`, or none if that node is not an `op`."""
    node = value.producer()
    return tuple(filter(None, node.inputs)) if node and (node.domain, node.op_type) == ("", op) else ()
