"""Spells out norms that are made of operators which the NPU has."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.passes.convert import constant_of, new_constant

Make = Callable[..., ir.Value]


def spell_out_norms(model: ir.Model) -> bool:
    """Returns whether anything changed. The last new node takes the old one's name, and its output's."""
    graph, opset, changed = model.graph, model.opset_imports[""], False
    for old in list(graph):
        x = old.inputs[0] if old.inputs else None
        if x is None or x.dtype != ir.DataType.FLOAT or x.shape is None or old.domain or old.op_type not in _RECIPES:
            continue
        made: list[ir.Node] = []

        def make(op: str, *inputs: Any, old: ir.Node = old, made: list[ir.Node] = made, **attributes: Any) -> ir.Value:
            name = f"{old.name}.{op}_{len(made)}"
            if opset >= 18 and "axes" in attributes:
                inputs = (*inputs, np.array(attributes.pop("axes"), np.int64))
            values = [
                new_constant(graph, f"{name}.constant", each) if isinstance(each, np.ndarray) else each
                for each in inputs
            ]
            made.append(ir.node(op, values, attributes, outputs=[ir.Value(name=name)], name=name))
            return made[-1].outputs[0]

        if result := _RECIPES[old.op_type](make, old, len(x.shape)):
            made[-1].name = old.name
            ir.convenience.replace_nodes_and_values(graph, old, [old], made, old.outputs, [result])
            changed = True
    return changed


def _l2(make: Make, node: ir.Node, _: int) -> ir.Value:
    return make("Sqrt", make("ReduceSumSquare", *node.inputs, **{k: v.value for k, v in node.attributes.items()}))


def _instance(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    x, axes = node.inputs[0], list(range(2, rank))
    scale, bias = (constant_of(each) for each in node.inputs[1:])
    if scale is None or bias is None or not axes:
        return None
    centred = make("Sub", x, make("ReduceMean", x, axes=axes))
    variance = make("ReduceMean", make("Mul", centred, centred), axes=axes)
    epsilon = np.array(node.attributes.get_float("epsilon", 1e-5), np.float32)
    normal = make("Div", centred, make("Sqrt", make("Add", variance, epsilon)))
    return make("Add", make("Mul", normal, scale.reshape(-1, *[1] * len(axes))), bias.reshape(-1, *[1] * len(axes)))


_RECIPES: dict[str, Callable[[Make, ir.Node, int], ir.Value | None]] = {
    "ReduceL2": _l2,
    "InstanceNormalization": _instance,
}
