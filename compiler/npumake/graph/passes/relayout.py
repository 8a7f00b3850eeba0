"""Keeps elementwise nodes beside their layer, where a recipe changes the layout of that layer's result.

An activation or a sum joins a layer's instruction only if no move lies between them. Moves that are then left
without readers are removed later.
"""

from collections.abc import Callable, Mapping

import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.shapes import static_shape
from npumake.graph.passes.spelling import Make, Recipe, attributes_of, spell_out

_ORIGINAL = "npumake.before_moves"
_ELEMENTWISE = "Add Clip Div Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish Mul Relu Selu Sigmoid Sub Sum Swish Tanh"

Moves = Callable[[Make, ir.Value], ir.Value]


def spell_out_with_moves(model: ir.Model, recipes: Mapping[str, Recipe]) -> bool:
    """Apply recipes that end with `moved`, and return whether anything changed."""
    changed = spell_out(model, {**dict.fromkeys(_ELEMENTWISE.split(), before_moves), **recipes})
    for node in model.graph if changed else ():
        for value in node.outputs:
            value.meta.pop(_ORIGINAL, None)
    return changed


def moved(make: Make, x: ir.Value, moves: Moves) -> ir.Value:
    """Apply the moves to `x`, and remember what their result was made of."""
    result = moves(make, x)
    result.meta[_ORIGINAL] = x, moves
    return result


def original(value: ir.Value | None) -> ir.Value | None:
    """Return the tensor that `moved` made this one of, if it did."""
    return value.meta[_ORIGINAL][0] if value and _ORIGINAL in value.meta else None


def before_moves(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    """Apply a node to the originals of its inputs, if these all have one and are alike."""
    tensors = [x for x in filter(None, node.inputs) if (c := constant_of(x)) is None or c.shape not in ((), (1,))]
    if not (tensors and all(map(original, tensors))):
        return None
    if node.op_type != "Concat" and len({*map(static_shape, tensors)}) > 1:
        return None
    result = make(node.op_type, *(original(each) or each for each in node.inputs), **attributes_of(node))
    return moved(make, result, tensors[0].meta[_ORIGINAL][1])
