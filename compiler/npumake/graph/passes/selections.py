"""Spells out Where as arithmetic with a mask of zeros and ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from npumake.graph.interface import MASKED_BELOW
from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.masks import LAYERS, learned_values
from npumake.graph.passes.spelling import Make, Unspellable, made_by, required, shape_of, spell_out


def spell_out_selections(model: ir.Model) -> bool:
    """Rewrite Where, and return whether anything changed. Attention's masks must be gathered first."""
    learned = {each.name for each in learned_values(model.graph) if each}
    return spell_out(model, {"Where": partial(_where, learned)})


def _where(learned: set[str | None], make: Make, node: ir.Node, _: int) -> ir.Value | None:
    """The host turns the mask into zeros and ones. A choice before the first layer costs nothing there, and stays."""
    mask, *choices = required(node, 3)
    if not any(each.name in learned for each in choices):
        return None
    limit, remedy = "finite values of one magnitude", "nothing, near the model's end"
    if mask.name in learned:
        if rectified := _rectifier(make, mask, choices):
            return rectified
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


def _rectifier(make: Make, mask: ir.Value, choices: Sequence[ir.Value]) -> ir.Value | None:
    """Recognize x where x is above 0, and otherwise 0 or a multiple of x."""
    test = made_by(mask, "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    if test is None or _number(test.inputs[1]) != 0:
        return None
    x, (above, below) = test.inputs[0], choices if test.op_type.startswith("Greater") else choices[::-1]
    if above is not x or above.shape != make.old.outputs[0].shape:
        return None
    if _number(below) == 0:
        return make("Relu", x)
    factors = [each for each in product.inputs if each is not x] if (product := made_by(below, "Mul")) else []
    slope = _number(factors[0]) if len(factors) == 1 else None
    return None if slope is None else make("LeakyRelu", x, alpha=slope)


def _number(value: ir.Value | None) -> float | None:
    return float(array.item()) if (array := constant_of(value)) is not None and array.size == 1 else None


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
