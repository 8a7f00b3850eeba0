"""Replaces operators by others that the NPU has."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import new_constant

Make = Callable[..., ir.Value]
"""Adds a node: its operator, its inputs, of which arrays become constants, and its attributes."""
Recipe = Callable[[Make, ir.Node, int], ir.Value | None]
"""From a node, and its first input's rank, to its result. None, before anything is made, leaves the node."""


def spell_out(model: ir.Model, recipes: Mapping[str, Recipe]) -> bool:
    """Replace nodes by their recipes, keeping each one's name and output's name. Return whether any changed."""
    graph, opset, changed = model.graph, model.opset_imports[""], False
    for old in list(graph):
        x = old.inputs[0] if old.inputs else None
        if x is None or x.dtype != ir.DataType.FLOAT or x.shape is None or old.domain or old.op_type not in recipes:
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

        if result := recipes[old.op_type](make, old, len(x.shape)):
            made[-1].name = old.name
            ir.convenience.replace_nodes_and_values(graph, old, [old], made, old.outputs, [result])
            changed = True
    return changed
