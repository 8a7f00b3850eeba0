"""Joins transposes that follow each other, and those that repeat one another."""

import onnx_ir as ir
from onnx_ir.passes import common


def order_of(node: ir.Node | None) -> tuple[int, ...] | None:
    """The order of axes, where `node` is a transpose that states one."""
    order = node.attributes.get_ints("perm") if node and node.op_type == "Transpose" and not node.domain else None
    return None if order is None else tuple(order)


def merge_transposes(model: ir.Model) -> None:
    made: dict[tuple[ir.Value, tuple[int, ...]], ir.Value] = {}
    for node in model.graph:
        if (order := order_of(node)) is None or (x := node.inputs[0]) is None:
            continue
        if (before := x.producer()) and (inner := order_of(before)) and before.inputs[0]:
            x, order = before.inputs[0], tuple(inner[axis] for axis in order)
        result = x if order == tuple(sorted(order)) else made.setdefault((x, order), node.outputs[0])
        if result is node.outputs[0]:
            node.replace_input_with(0, x)
            node.attributes.add(ir.AttrInt64s("perm", order))
        else:
            for use in list(node.outputs[0].uses()):
                use.node.replace_input_with(use.idx, result)
            node.op_type = "Identity"  # It may still be one of the model's outputs.
            node.attributes.clear()
            node.replace_input_with(0, result)
    common.RemoveUnusedNodesPass()(model)
    common.IdentityEliminationPass()(model)
