"""Spells out norms that are made of operators which the NPU has."""

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.spelling import Make, spell_out


def spell_out_norms(model: ir.Model) -> bool:
    """Rewrite ReduceL2 and InstanceNormalization with simpler operators, and return whether anything changed."""
    return spell_out(model, {"ReduceL2": _l2, "InstanceNormalization": _instance})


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
