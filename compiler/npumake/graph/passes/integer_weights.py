"""Gives integer constants their real values, and notes the scales at which a layer's weights are whole again."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Graph
from npumake.graph.passes.convert import constant_of, freeze, new_constant
from npumake.graph.session import Session
from npumake.graph.weight_steps import WEIGHT_STEPS, WeightSteps
from npumake.numerics import Array, integer_range

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_BETWEEN = ("Cast", "Concat", "Flatten", "Identity", "Mul", "Reshape", "Slice", "Split", "Squeeze", "Transpose")
"""What may lie between the integers and their layer. Each does to a step what it does to a weight."""


class _Dequantized(NamedTuple):
    real: Array
    step: Array
    """Of each element."""
    bits: int | None
    """None for what is no integer of up to 16 bits, such as a bias or a float8."""


def dequantize_constants(model: ir.Model) -> bool:
    """Fold the dequantization of constants, and return whether anything changed."""
    nodes = [node for node in model.graph if node.op_type == "DequantizeLinear"]
    stored = {node.outputs[0]: _dequantized(node) for node in nodes if _is_foldable(node)}
    if stored and len(stored) < len(nodes):
        _note_steps(model, {value: each for value, each in stored.items() if each.bits})
    for value, each in stored.items():
        value.replace_all_uses_with(new_constant(model.graph, str(value.name), each.real))
    model.graph.remove([node for node in nodes if node.outputs[0] in stored], safe=True)
    return bool(stored)


def has_integer_weights(layer: ir.Node) -> bool:
    """Whether a layer's weights are the source's own integers, into which nothing may be folded."""
    return WEIGHT_STEPS in layer.meta


def record_weight_steps(model: ir.Model) -> None:
    """Record the steps of integer weights in the model's metadata. The nodes must have their final names."""
    if found := {node.name: node.meta[WEIGHT_STEPS] for node in model.graph if has_integer_weights(node)}:
        model.metadata_props[WEIGHT_STEPS] = json.dumps(found)


def _is_foldable(node: ir.Node) -> bool:
    return all(v is None or v.is_initializer() for v in node.inputs) and not node.outputs[0].is_graph_output()


def _dequantized(node: ir.Node) -> _Dequantized:
    stored, scale, zero_point = (constant_of(value) for value in (*node.inputs, None)[:3])
    assert stored is not None and scale is not None
    axis, block = node.attributes.get_int("axis", 1), node.attributes.get_int("block_size", 0)

    def spread(parameter: Array) -> Array:
        if parameter.size == 1:
            return parameter.reshape(())
        if block:
            return parameter.take(np.arange(stored.shape[axis]) // block, axis)
        return parameter.reshape(-1, *[1] * (stored.ndim - 1 - axis % stored.ndim))

    counts = stored.astype(np.float32) - (0 if zero_point is None else spread(zero_point).astype(np.float32))
    kind, step = ir.DataType.from_numpy(stored.dtype), spread(scale).astype(np.float32)
    low, high = counts.min(initial=0), counts.max(initial=0)
    widths = [bits for bits in (4, 8, 16) if kind.is_integer() and bits >= kind.bitwidth]
    holding = (bits for bits in widths if integer_range(bits)[0] <= low and high <= integer_range(bits)[1])
    real = np.asarray(counts * step, scale.dtype)
    return _Dequantized(real, np.broadcast_to(step, stored.shape), next(holding, None))


def _note_steps(model: ir.Model, stored: Mapping[ir.Value, _Dequantized]) -> None:
    graph = freeze(model)
    for layer in (node for node in model.graph if node.op_type in _LAYERS):
        for side, weights in enumerate(layer.inputs[:2]):
            if weights is not None and (sources := _sources(weights, stored)):
                steps = _carried(graph, {str(value.name): stored[value].step for value in sources}, str(weights.name))
                if steps.ndim >= 2 and steps.size:
                    bits = max(stored[value].bits or 0 for value in sources)
                    layer.meta[WEIGHT_STEPS] = WeightSteps(_by_output(layer, side, np.abs(steps)), bits)


def _sources(weights: ir.Value, stored: Mapping[ir.Value, _Dequantized]) -> list[ir.Value]:
    """The integer constants that `weights` are made of. Empty where they are made of anything else."""
    reached = [weights]
    for value in reached:
        if value not in stored and not value.is_initializer():
            node = value.producer()
            if node is None or node.op_type not in _BETWEEN:
                return []
            reached += [each for each in node.inputs if each is not None and each not in reached]
    return [value for value in reached if value in stored]


def _carried(graph: Graph, steps: Mapping[str, Array], weights: str) -> Array:
    if weights in steps:
        return steps[weights]
    inputs, output = [graph.tensors[name] for name in steps], graph.tensors[weights]
    between = graph.ancestors([graph.producer[output]]) - graph.ancestors(graph.producer[each] for each in inputs)
    chain = graph.extract([node for node in graph.nodes if node in between], inputs, [output])
    return Session(chain, optimize=False).run({name: np.array(each) for name, each in steps.items()})[weights]


def _by_output(layer: ir.Node, side: int, steps: Array) -> list[float]:
    """Return each output channel's finest step. Coarser ones make up for input channels with finer scales."""
    if layer.op_type == "ConvTranspose":  # [inputs, outputs of one group, ...]
        groups = layer.attributes.get_int("group", 1)
        finest = steps.reshape(groups, len(steps) // groups, steps.shape[1], -1).min((1, 3)).reshape(-1)
    elif layer.op_type == "Conv":
        finest = steps.min(tuple(range(1, steps.ndim)))
    else:
        by_rows = bool(side) == bool(layer.attributes.get_int("transB" if side else "transA"))
        finest = np.moveaxis(steps, -2 if by_rows else -1, 0).min(tuple(range(1, steps.ndim)))
    finest = np.where(finest > 0, finest, finest.max() or 1)  # Some tools give a channel of zeros the scale 0.
    return [float(each) for each in (finest[:1] if (finest == finest[0]).all() else finest)]
