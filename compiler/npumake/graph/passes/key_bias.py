"""Zeroes the bias of attention's keys.

It adds one number to every logit of a row, which the softmax takes away again. So training never restrains it, and it
can grow until that number is a hundred times the logits' spread, as in wav2vec2. No integer could hold both.
"""

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of, new_constant
from npumake.numerics import Array


def zero_key_biases(model: ir.Model) -> bool:
    """Zero each key bias that the softmax cancels, and return whether there were any."""
    found = False
    for softmax in [node for node in model.graph if node.op_type == "Softmax" and not node.domain]:
        if (product := _scores_of(softmax, model.opset_imports[""])) is None:
            continue
        moves: list[ir.Node] = []
        node = _sole_source(product.inputs[1])
        while node and (node.op_type in ("Reshape", "Transpose") or _only_scales(node)):
            moves.append(node)
            node = _sole_source(node.inputs[0])
        index = _bias_index(node) if node else None
        if node is None or index is None or (bias := constant_of(node.inputs[index])) is None:
            continue
        if _is_alike_for_all_keys(bias, node.outputs[0], moves[::-1]):
            zeros = new_constant(model.graph, f"{node.outputs[0].name}.no_bias", np.zeros_like(bias))
            node.replace_input_with(index, zeros)
            found = True
    return found


def _sole_source(value: ir.Value | None) -> ir.Node | None:
    """The node that makes `value`, if only one node reads it, and its shape is known."""
    if value is None or len(value.uses()) != 1 or value.is_graph_output():
        return None
    node = value.producer()
    return node if node and not node.domain and value.shape is not None and value.shape.is_static() else None


def _only_scales(node: ir.Node) -> bool:
    factor = constant_of(node.inputs[1]) if node.op_type in ("Mul", "Div") else None
    return factor is not None and factor.size == 1


def _scores_of(softmax: ir.Node, opset: int) -> ir.Node | None:
    """The product of queries and keys behind a softmax over its last axis, past any scaling and added masks."""
    node = _sole_source(softmax.inputs[0])
    rank = len(node.outputs[0].shape or ()) if node else 0
    if rank < 2 or softmax.attributes.get_int("axis", -1 if opset >= 13 else 1) % rank != rank - 1:
        return None
    while node and (node.op_type == "Add" or _only_scales(node)):
        node = _sole_source(node.inputs[0])
    is_product = node and node.op_type == "MatMul" and len(getattr(node.inputs[1], "shape", None) or ()) >= 2
    return node if is_product else None


def _bias_index(node: ir.Node) -> int | None:
    candidates = {"Add": (0, 1), "Gemm": range(2, len(node.inputs))}.get(node.op_type, ())
    return next((n for n in candidates if node.inputs[n] and constant_of(node.inputs[n]) is not None), None)


def _is_alike_for_all_keys(bias: Array, biased: ir.Value, moves: list[ir.Node]) -> bool:
    spread = np.broadcast_to(bias, _shape(biased))
    for node in moves:
        if node.op_type == "Transpose":
            spread = spread.transpose(node.attributes.get_ints("perm"))
        else:
            spread = spread.reshape(_shape(node.outputs[0]))
    return bool(bias.any() and (spread == spread[..., :1]).all())


def _shape(value: ir.Value) -> tuple[int, ...]:
    assert value.shape is not None
    return value.shape.numpy()
