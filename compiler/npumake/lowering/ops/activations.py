"""Activations. Piecewise-linear ones are exact in the output stage; the rest are read from a table."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.constraints import FINITE_CONSTANTS, Constraint, at_most, constant, requires
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Pending
from npumake.lowering.network.layers import Activation
from npumake.lowering.ops.arithmetic import per_channel
from npumake.lowering.registry import Operator, Pointwise, register
from npumake.numerics import Array

MAX_SLOPE = 1000


def _exact(
    activation: Callable[[Node], Activation],
    affine: Callable[[Node], tuple[float, float]] = lambda _: (1.0, 0.0),
) -> Operator:
    def lower(lowering: Lowering, node: Node) -> Pending:
        pending = lowering.accumulated(node.inputs[0], node.output).affine(*affine(node))
        return replace(pending, activation=activation(node))

    def pointwise(node: Node, x: Array, *_: Array) -> Array:
        (gain, bias), shape = affine(node), activation(node)
        y = gain * x + bias
        return np.asarray(
            np.clip(y if shape.slope is None else np.where(y < 0, shape.slope * y, y), shape.low, shape.high)
        )

    return Operator(lower, pointwise=pointwise)


def _clip(node: Node) -> Activation:
    low, high = (float(np.ravel(node.argument(name, bound))[0]) for name, bound in (("min", -np.inf), ("max", np.inf)))
    return Activation(low=min(low, high), high=high)


def _slope_axis(node: Node) -> int | None:
    """The one axis along which PRelu's slope changes."""
    shape, slope = node.output.shape, node.inputs[1].array
    return next((axis for axis in range(len(shape)) if per_channel(slope, shape, axis) is not None), None)


def _lower_prelu(lowering: Lowering, node: Node) -> Pending:
    slope = node.inputs[1].array.reshape(-1).astype(np.float64)
    pending = lowering.accumulated(node.inputs[0], node.output, _slope_axis(node) if len(slope) > 1 else None)
    return replace(pending, activation=Activation(slope))


def _alpha(node: Node, default: float) -> float:
    return float(node.attributes.get("alpha", default))


def _gentle(slopes: Callable[[Node], Array | float]) -> Constraint:
    def steepest(node: Node) -> int:
        return math.ceil(float(np.nan_to_num(np.abs(slopes(node)).max())))

    return at_most("slope", steepest, lambda _: MAX_SLOPE, "rescale the layer before")


register(_exact(lambda _: Activation(low=0.0)), "Relu")
register(_exact(lambda _: Activation(np.array([-1.0]))), "Abs")
register(_exact(lambda _: Activation(), lambda _: (-1.0, 0.0)), "Neg")
register(replace(_exact(_clip), constraints=[constant("min", "max")]), "Clip")
register(
    _exact(
        lambda _: Activation(low=0.0, high=1.0),
        lambda node: (_alpha(node, 0.2), node.attributes.get("beta", 0.5)),
    ),
    "HardSigmoid",
)
register(
    replace(
        _exact(lambda n: Activation(np.array([_alpha(n, 0.01)]))),
        constraints=[_gentle(lambda n: _alpha(n, 0.01))],
    ),
    "LeakyRelu",
)
register(
    Operator(
        _lower_prelu,
        (
            constant("slope"),
            FINITE_CONSTANTS,
            _gentle(lambda node: node.inputs[1].array),
            requires(
                "slope shape",
                "one value, or one for each channel",
                lambda n: str(list(n.inputs[1].shape)) if n.inputs[1].size > 1 and _slope_axis(n) is None else None,
                "write it as Relu(x) - slope * Relu(-x)",
            ),
        ),
        pointwise=lambda _, x, slope: np.where(x < 0, slope * x, x),
    ),
    "PRelu",
)


def _erf(x: Array) -> Array:
    from scipy.special import erf

    return np.asarray(erf(x, dtype=np.float64))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _gelu(node: Node, x: Array) -> Array:
    if node.attributes.get("approximate") == "tanh":
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * (1 + _erf(x / math.sqrt(2))))


_CURVES: dict[str, Pointwise] = {
    "Atan": lambda _, x: np.arctan(x),
    "Celu": lambda node, x: _alpha(node, 1.0) * _elu(x / _alpha(node, 1.0), 1.0),
    "Cos": lambda _, x: np.cos(x),
    "Elu": lambda node, x: _elu(x, _alpha(node, 1.0)),
    "Erf": lambda _, x: _erf(x),
    "Exp": lambda _, x: np.exp(x),
    "Gelu": _gelu,
    "HardSwish": lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Log": lambda _, x: np.log(x),
    "Mish": lambda _, x: x * np.tanh(np.logaddexp(0, x)),
    "Reciprocal": lambda _, x: 1 / x,
    "Selu": lambda node, x: node.attributes.get("gamma", 1.0507009874) * _elu(x, _alpha(node, 1.6732632424)),
    "Sigmoid": lambda _, x: _sigmoid(x),
    "Sin": lambda _, x: np.sin(x),
    "Softplus": lambda _, x: np.logaddexp(0, x),
    "Softsign": lambda _, x: x / (1 + np.abs(x)),
    "Sqrt": lambda _, x: np.sqrt(x),
    "Swish": lambda node, x: x * _sigmoid(_alpha(node, 1.0) * x),
    "Tanh": lambda _, x: np.tanh(x),
}
for _name, _curve in _CURVES.items():
    register(Operator(None, pointwise=_curve), _name)


def _two_variables(node: Node) -> str | None:
    if any(tensor.is_constant and tensor.size == 1 for tensor in node.inputs):
        return None
    return f"{list(node.inputs[0].shape)} to the power of {list(node.inputs[1].shape)}"


register(
    Operator(
        None,
        [
            requires(
                "base or exponent",
                "one of them a single constant",
                _two_variables,
                "write it as Exp(y * Log(x))",
            )
        ],
        pointwise=lambda _, base, exponent: np.power(base, exponent),
    ),
    "Pow",
)
