"""Centres a tensor before a norm squares or scales it.

TensorFlow and Keras write the variance as mean(x²) - mean(x)², and the norm as x·g + (b - mean(x)·g). Both are small
differences of large numbers, which quantizing destroys. Centred, they are also the form that the NPU's LayerNorm takes.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.spelling import Make, Recipe, spell_out


def centre_moments(model: ir.Model) -> bool:
    """Returns whether anything changed."""
    rules = {"Sub": _variance, "Max": _unclamped, "Relu": _unclamped, "Add": _centred_first, "Mul": _gain_last}
    return spell_out(model, {op: _where_it_matches(rule) for op, rule in rules.items()})


def _where_it_matches(rule: Callable[[Make, ir.Node], ir.Value]) -> Recipe:
    def recipe(make: Make, node: ir.Node, _: int) -> ir.Value | None:
        with suppress(LookupError):
            return rule(make, node)
        return None

    return recipe


def _variance(make: Make, node: ir.Node) -> ir.Value:
    of_squares, mean = _made_by(node.inputs[0], "ReduceMean"), _made_by(_squared(node.inputs[1]), "ReduceMean")
    x, axes = _squared(of_squares.inputs[0]), _axes(mean)
    _require(_axes(of_squares) == axes and _origin(x) == _origin(mean.inputs[0]))
    centred = x if _is_centred(x, axes) else make("Sub", x, mean.outputs[0])
    return make("ReduceMean", make("Mul", centred, centred), axes=axes)


def _unclamped(make: Make, node: ir.Node) -> ir.Value:
    """A mean of squares needs no guard against being negative."""
    _squared(_made_by(node.inputs[0], "ReduceMean").inputs[0])
    _require(all(_is_number(floor, 0) for floor in node.inputs[1:]))
    return make("Identity", node.inputs[0])


def _centred_first(make: Make, node: ir.Node) -> ir.Value:
    for scaled, offset in _orders(node):
        with suppress(LookupError):
            for x, gain in _orders(_made_by(scaled, "Mul")):
                for mean, same_gain, bias in _offsets(offset):
                    if same_gain is gain and _made_by(mean, "ReduceMean").inputs[0] is x:
                        y = _scaled(make, make("Sub", x, mean), gain)
                        return make("Add", y, bias) if bias else y
    raise LookupError


def _offsets(offset: ir.Value | None) -> Iterator[tuple[ir.Value | None, ir.Value | None, ir.Value | None]]:
    """The ways to read it as bias - mean·gain, as the mean, the gain and the bias."""
    node = _made_by(offset, "Sub", "Add", "Mul")
    if node.op_type == "Sub":
        pairs = _orders(_made_by(node.inputs[1], "Mul"))
        yield from ((mean, gain, node.inputs[0]) for mean, gain in pairs if _is_made_by(mean, "ReduceMean"))
        return
    for product, bias in _orders(node) if node.op_type == "Add" else [(offset, None)]:
        for negated, gain in _orders(_made_by(product, "Mul")) if _is_made_by(product, "Mul") else ():
            if _is_made_by(negated, "Neg"):
                yield _made_by(negated, "Neg").inputs[0], gain, bias


def _gain_last(make: Make, node: ir.Node) -> ir.Value:
    for x, gain in _orders(node):
        if _is_made_by(x, "Sub") and _factors(gain):
            return _scaled(make, x, gain)
    raise LookupError


def _scaled(make: Make, x: ir.Value | None, gain: ir.Value | None) -> ir.Value:
    *inner, last = _factors(gain) or [gain]
    return make("Mul", make("Mul", x, *inner) if inner else x, last)


def _factors(gain: ir.Value | None) -> tuple[ir.Value | None, ...]:
    """The reciprocal deviation and the learnt gain, where it is their product."""
    pairs = _orders(_made_by(gain, "Mul")) if _is_made_by(gain, "Mul") else []
    return next((p for p in pairs if _is_made_by(p[0], "Reciprocal") and constant_of(p[1]) is not None), ())


def _is_centred(x: ir.Value | None, axes: list[int]) -> bool:
    with suppress(LookupError):
        source, mean = _made_by(x, "Sub").inputs
        return (node := _made_by(mean, "ReduceMean")).inputs[0] is source and _axes(node) == axes
    return False


def _origin(x: ir.Value | None) -> Any:
    """Keras subtracts the mean twice over, which gives two tensors that are the same."""
    return tuple(_made_by(x, "Sub").inputs) if _is_made_by(x, "Sub") else x


def _squared(value: ir.Value | None) -> ir.Value | None:
    node = _made_by(value, "Mul", "Pow")
    _require(node.inputs[0] is node.inputs[1] if node.op_type == "Mul" else _is_number(node.inputs[1], 2))
    return node.inputs[0]


def _axes(mean: ir.Node) -> list[int]:
    x, axes = mean.inputs[0], constant_of(mean.inputs[1]) if mean.inputs[1:] else mean.attributes.get_ints("axes")
    if x is None or x.shape is None or axes is None or not len(axes) or not mean.attributes.get_int("keepdims", 1):
        raise LookupError
    return sorted(int(axis) % len(x.shape) for axis in axes)


def _is_number(value: ir.Value | None, number: float) -> bool:
    return np.array_equal(np.asarray(constant_of(value)), number)


def _orders(node: ir.Node) -> list[tuple[ir.Value | None, ir.Value | None]]:
    first, second = node.inputs
    return [(first, second), (second, first)]


def _is_made_by(value: ir.Value | None, *ops: str) -> bool:
    return bool(value and (node := value.producer()) and not node.domain and node.op_type in ops)


def _made_by(value: ir.Value | None, *ops: str) -> ir.Node:
    if not (value and (node := value.producer()) and _is_made_by(value, *ops)):
        raise LookupError
    return node


def _require(holds: bool) -> None:
    if not holds:
        raise LookupError
