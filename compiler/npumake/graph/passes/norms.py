"""Spells out norms with means, squares and roots, in the forms that the lowering fuses where their rows are short."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.shapes import static_shape
from npumake.graph.passes.spelling import (
    Make,
    Recipe,
    attributes_of,
    inputs_of,
    is_used,
    made_by,
    required,
    shape_of,
    spell_out,
)

LONGEST_ROW = 18_000
"""The elements that one normalizing instruction holds in 2 MiB of SRAM. Longer rows take several passes."""
_ZERO_LENGTH = 1e-12
"""Keeps a vector of zeros from a division by 0, as torch's `normalize` does."""


def spell_out_norms(model: ir.Model) -> bool:
    """Rewrite the norms that the operator table lacks, and return whether anything changed."""
    return spell_out(model, {"Reshape": _long_groups}) | spell_out(model, _RECIPES)


def normalized(make: Make, x: ir.Value, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> ir.Value:
    """Divide `x` by its deviation over the axes or, without centring, by its root mean square."""
    if centred:
        x = make("Sub", x, make("ReduceMean", x, axes=axes))
    return make("Div", x, make("Sqrt", make("Add", make("ReduceMean", make("Mul", x, x), axes=axes), epsilon)))


def _epsilon(node: ir.Node) -> float:
    return node.attributes.get_float("epsilon", 1e-5)


def _by_channel(make: Make, x: ir.Value, node: ir.Node, rank: int, repeats: int = 1) -> ir.Value:
    """Apply a node's scale and bias, of which each value serves `repeats` channels."""
    for op, vector in zip(("Mul", "Add"), node.inputs[1:], strict=True):
        assert vector is not None
        spread = make.take(vector, [each for each in range(shape_of(vector)[0]) for _ in range(repeats)], 0)
        x = make(op, x, make.reshape(spread, -1, *[1] * (rank - 2)))
    return x


def _instance(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    (x,) = required(node, 1)
    return _by_channel(make, normalized(make, x, range(2, rank), _epsilon(node)), node, rank) if rank > 2 else None


def _in_groups(make: Make, x: ir.Value, groups: int, epsilon: float) -> ir.Value:
    """Normalize groups of channels. A large map keeps its layout, and the means of its channels are combined."""
    batch, channels, *sizes = shape = shape_of(x)
    if math.prod(shape[1:]) // groups <= LONGEST_ROW or not sizes:
        return make.reshape(normalized(make, make.reshape(x, batch, groups, -1), [2], epsilon), *shape)

    def group_mean(y: ir.Value) -> ir.Value:
        by_channel = make.reshape(make("ReduceMean", y, axes=range(2, len(shape))), batch, groups, -1)
        repeated = make.take(make("ReduceMean", by_channel, axes=[2]), [0] * (channels // groups), 2)
        return make.reshape(repeated, batch, channels, *[1] * len(sizes))

    x = make("Sub", x, group_mean(x))
    return make("Mul", x, make("Pow", make("Add", group_mean(make("Mul", x, x)), epsilon), -0.5))


def _group(make: Make, node: ir.Node, rank: int) -> ir.Value:
    x, scale = required(node, 2)  # Before opset 21, the scale has one value for each group.
    y = _in_groups(make, x, node.attributes.get_int("num_groups", 1), _epsilon(node))
    return _by_channel(make, y, node, rank, shape_of(x)[1] // shape_of(scale)[0])


def _long_groups(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    """torch writes GroupNorm as an InstanceNormalization between two reshapes."""
    norm = made_by(node.inputs[0], "InstanceNormalization")
    first = made_by(norm.inputs[0], "Reshape") if norm else None
    if not (norm and first):
        return None
    (x,), shape, rows = required(first, 1), static_shape(node.outputs[0]), static_shape(first.outputs[0])
    if not (shape and rows and shape == static_shape(x)) or len(shape) < 3 or math.prod(rows[2:]) <= LONGEST_ROW:
        return None
    if shape[0] != rows[0] or shape[1] % rows[1]:
        return None
    return _by_channel(make, _in_groups(make, x, rows[1], _epsilon(norm)), norm, len(shape), shape[1] // rows[1])


def _layer(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    """The operator table has LayerNormalization and RMSNormalization, with short rows and constant gains."""
    (x, scale), bias = required(node, 2), inputs_of(node, 3)[2]
    axes = range(node.attributes.get_int("axis", -1) % rank, rank)
    is_short = math.prod((static_shape(x) or ())[axes[0] :]) <= LONGEST_ROW
    is_fixed = all(constant_of(each) is not None for each in filter(None, (scale, bias)))
    if any(map(is_used, node.outputs[1:])) or (is_short and is_fixed and _is_in_table(make, node)):
        return None
    y = normalized(make, x, axes, _epsilon(node), centred=node.op_type == "LayerNormalization")
    return make.plus(make("Mul", y, scale), bias)


def _is_in_table(make: Make, node: ir.Node) -> bool:
    """onnxruntime's optimizer writes these into ONNX's domain, whether or not the model's opset has them."""
    return make.opset >= 17 and node.op_type != "SimplifiedLayerNormalization"


def _mean_variance(make: Make, node: ir.Node, _: int) -> ir.Value:
    (x,) = required(node, 1)
    return normalized(make, x, node.attributes.get_ints("axes") or (0, 2, 3), _ZERO_LENGTH**2)


def _l2(make: Make, node: ir.Node, _: int) -> ir.Value:
    return make("Sqrt", make("ReduceSumSquare", *node.inputs, **attributes_of(node)))


def _unit_length(make: Make, node: ir.Node, rank: int) -> ir.Value:
    x, axes = node.inputs[0], [node.attributes.get_int("axis", -1) % rank]
    if node.attributes.get_int("p", 2) == 1:
        return make("Div", x, make("Add", make("ReduceL1", x, axes=axes), _ZERO_LENGTH))
    return make("Div", x, make("Add", make("Sqrt", make("ReduceSumSquare", x, axes=axes)), _ZERO_LENGTH))


_RECIPES: dict[str, Recipe] = {
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LpNormalization": _unit_length,
    "MeanVarianceNormalization": _mean_variance,
    "ReduceL2": _l2,
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _layer),
}
