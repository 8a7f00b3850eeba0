"""Arithmetic with broadcasting. Where it can, it joins the accumulator of the layer before."""

from dataclasses import replace
from functools import reduce

import numpy as np

from npumake.graph.model import Node, Tensor
from npumake.lowering.constraints import FINITE_CONSTANTS, at_most, constant, one_of, requires
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Part, Pending
from npumake.lowering.network.layers import Activation, Kernel, Kind, Operand, Value
from npumake.lowering.network.view import Shape
from npumake.lowering.registry import Operator, register
from npumake.numerics import Array


def per_channel(array: Array, shape: Shape, axis: int) -> Array | None:
    """The array as a vector, if broadcast to `shape` it changes only along `axis`."""
    sizes = (1,) * (len(shape) - array.ndim) + array.shape
    return array.reshape(-1).astype(np.float64) if array.size == 1 or array.size == sizes[axis] else None


def add(lowering: Lowering, pending: Pending, tensor: Tensor, gain: float) -> Pending:
    """`pending` + `gain` * `tensor`, where `pending` has no addend yet unless `tensor` is per channel."""
    if tensor.is_constant and (vector := per_channel(tensor.array, pending.shape, pending.axis)) is not None:
        return pending.affine(1.0, gain * vector)
    addend = _on_grid(
        lowering,
        tensor.array if tensor.is_constant else lowering.value(tensor),
        pending.shape,
        pending.axis,
        pending.grid,
    )
    return replace(pending, addend=addend, addend_gain=np.array([gain]))


def _on_grid(lowering: Lowering, source: Value | Array, shape: Shape, axis: int, grid: Shape | None = None) -> Value:
    if not isinstance(source, Value):
        source = lowering.constant(source.reshape((1,) * (len(shape) - source.ndim) + source.shape), axis, wide=True)
    return lowering.as_grid(source.broadcast_to(shape), axis, grid)


def _lower_sum(lowering: Lowering, node: Node) -> Pending:
    output, gains = node.output, {"Sub": (1.0, -1.0), "Mean": (0.5, 0.5)}.get(node.op, (1.0, 1.0))
    if len(node.inputs) == 1:
        return lowering.accumulated(node.inputs[0], output)

    def takes_the_other(side: int) -> bool:
        pending, other = lowering.open(node.inputs[side], output.shape), node.inputs[1 - side]
        if pending is None or pending.addend is None:
            return pending is not None
        return other.is_constant and per_channel(other.array, output.shape, pending.axis) is not None

    main = max((0, 1), key=lambda side: (takes_the_other(side), not node.inputs[side].is_constant))
    if not takes_the_other(main):
        lowering.value(node.inputs[main])
    pending = lowering.accumulated(node.inputs[main], output).affine(gains[main], 0.0)
    return add(lowering, pending, node.inputs[1 - main], gains[1 - main])


def _binary(lowering: Lowering, kind: Kind, output: Tensor, left: Value | Array, right: Value | Array) -> Pending:
    axis = lowering.axes[output]
    x, other = (Operand.of(_on_grid(lowering, source, output.shape, axis)) for source in (left, right))
    return lowering.result(output.shape, axis, [Part(Kernel(kind, x, other))])


def _scaled(lowering: Lowering, tensor: Tensor, factor: Array, output: Tensor) -> Pending:
    axis = lowering.axes[output]
    if (vector := per_channel(factor, output.shape, axis)) is not None:
        return lowering.accumulated(tensor, output, axis).affine(vector, 0.0)
    return _binary(lowering, Kind.MULTIPLY, output, lowering.value(tensor), factor)


def _lower_product(lowering: Lowering, node: Node) -> Pending:
    left, right = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if right.is_constant:
        return _scaled(lowering, left, right.array, node.output)
    return _binary(lowering, Kind.MULTIPLY, node.output, lowering.value(left), lowering.value(right))


def _reciprocal(x: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(1 / x.astype(np.float64))


def _lower_quotient(lowering: Lowering, node: Node) -> Pending:
    left, right = node.inputs
    if right.is_constant:
        return _scaled(lowering, left, _reciprocal(right.array), node.output)
    numerator = left.array if left.is_constant else lowering.value(left)
    return _binary(lowering, Kind.MULTIPLY, node.output, lowering.derived(right, _reciprocal), numerator)


def _lower_extreme(lowering: Lowering, node: Node) -> Pending:
    left, *others = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if not others:
        return lowering.accumulated(left, node.output)
    (right,) = others
    if right.is_constant and right.size == 1:
        bound = float(right.array.item())
        activation = Activation(low=bound) if node.op == "Max" else Activation(high=bound)
        return replace(lowering.accumulated(left, node.output), activation=activation)
    other = right.array if right.is_constant else lowering.value(right)
    return _binary(
        lowering, Kind.MAXIMUM if node.op == "Max" else Kind.MINIMUM, node.output, lowering.value(left), other
    )


def _lower_batch_norm(lowering: Lowering, node: Node) -> Pending:
    gamma, beta, mean, variance = (tensor.array.astype(np.float64) for tensor in node.inputs[1:])
    gain = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    axis = min(1, len(node.output.shape) - 1)
    return lowering.accumulated(node.inputs[0], node.output, axis).affine(gain, beta - gain * mean)


def _zero_divisor(node: Node) -> str | None:
    divisor = node.inputs[1]
    return f'"{divisor.name}" holds a zero' if divisor.is_constant and not divisor.array.all() else None


_TWO_INPUTS = at_most("inputs", lambda node: len(node.inputs), lambda _: 2, "combine them two at a time")
_FINITE = (FINITE_CONSTANTS,)
register(Operator(_lower_sum, _FINITE, pointwise=lambda _, a, b: a + b), "Add")
register(Operator(_lower_sum, _FINITE, pointwise=lambda _, a, b: a - b), "Sub")
register(Operator(_lower_sum, (*_FINITE, _TWO_INPUTS), pointwise=lambda _, *x: reduce(np.add, x)), "Sum")
register(Operator(_lower_sum, (*_FINITE, _TWO_INPUTS), pointwise=lambda _, *x: reduce(np.add, x) / len(x)), "Mean")
register(Operator(_lower_product, _FINITE, pointwise=lambda _, a, b: a * b), "Mul")
register(
    Operator(
        _lower_quotient,
        (*_FINITE, requires("constant divisor", "no zero", _zero_divisor, "add a small number to it")),
        pointwise=lambda _, a, b: a / b,
    ),
    "Div",
)
register(Operator(_lower_extreme, (*_FINITE, _TWO_INPUTS), pointwise=lambda _, *x: reduce(np.maximum, x)), "Max")
register(Operator(_lower_extreme, (*_FINITE, _TWO_INPUTS), pointwise=lambda _, *x: reduce(np.minimum, x)), "Min")
register(
    Operator(
        _lower_batch_norm,
        (
            constant("scale", "B", "mean", "var", "input_mean", "input_var"),
            *_FINITE,
            one_of("spatial", 1),
            at_most("outputs", lambda node: len(node.outputs), lambda _: 1, "export the model in inference mode"),
        ),
        channel_axis=lambda *_: 1,
        reads_axis=1,
    ),
    "BatchNormalization",
)
