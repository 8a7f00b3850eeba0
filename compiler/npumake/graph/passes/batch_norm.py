"""Folds BatchNormalization into the convolution or Gemm before it. Shared weights are folded per use."""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of, new_constant
from npumake.graph.passes.integer_weights import has_integer_weights
from npumake.numerics import Array


def fold_batch_norms(model: ir.Model) -> dict[ir.Node, list[str]]:
    """Fold each batch norm into the layer before it, and return the names that each layer has absorbed."""
    absorbed: dict[ir.Node, list[str]] = defaultdict(list)
    for norm in model.graph:
        if norm.op_type == "BatchNormalization" and len(norm.outputs) == 1 and (source := norm.inputs[0]):
            layer = source.producer()
            if layer and len(source.uses()) == 1 and not source.is_graph_output():
                names = [each.name for each in (norm, source, *layer.inputs[1:]) if each is not None and each.name]
                if _fold(model.graph, layer, norm):
                    absorbed[layer] += names
    return absorbed


def _fold(graph: ir.Graph, layer: ir.Node, norm: ir.Node) -> bool:
    if layer.op_type not in ("Conv", "ConvTranspose", "Gemm") or has_integer_weights(layer):
        return False
    operands = [value for value in (*norm.inputs[1:], *layer.inputs[1:]) if value is not None]
    constants = [array for value in operands if (array := constant_of(value)) is not None]
    if len(constants) < len(operands) or constants[0].ndim != 1:
        return False
    gamma, beta, mean, variance = (array.astype(np.float64) for array in constants[:4])
    weights, *bias = constants[4:]
    gain = gamma / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    offset = beta + gain * (sum(bias) * layer.attributes.get_float("beta", 1.0) - mean)

    layer.attributes.pop("beta", None)
    layer.resize_inputs(3)
    for index, (role, array) in enumerate((("weight", _scaled(layer, weights, gain)), ("bias", offset)), 1):
        layer.replace_input_with(index, new_constant(graph, f"{layer.name}.{role}", array.astype(weights.dtype)))
    result, name = layer.outputs[0], norm.outputs[0].name
    norm.outputs[0].replace_all_uses_with(result, replace_graph_outputs=True)
    graph.remove(norm, safe=True)
    result.name = name
    return True


def _scaled(layer: ir.Node, weights: Array, gain: Array) -> Array:
    if layer.op_type == "ConvTranspose":  # [inputs, outputs of one group, ...]
        groups = layer.attributes.get_int("group", 1)
        by_group = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        return np.asarray(by_group * gain.reshape(groups, 1, -1, 1)).reshape(weights.shape)
    if layer.op_type == "Gemm" and not layer.attributes.get_int("transB"):
        return np.asarray(weights * gain)
    return np.asarray(weights * gain.reshape(-1, *[1] * (weights.ndim - 1)))
