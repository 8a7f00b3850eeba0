"""Folds everything that does not depend on the model's inputs: shape chains and constant branches too."""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass, RemoveUnusedNodesPass
from onnxscript import optimizer

from npumake.errors import NpumakeError
from npumake.graph.passes.convert import constant_of, freeze, new_constant
from npumake.graph.session import Session

MAX_FOLDED_ELEMENTS = 1 << 30
RANDOM = frozenset(
    ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
)
# onnxscript folds with onnx.reference, which is slow or wrong for these.
_LEFT_TO_ONNXRUNTIME = frozenset(
    (
        "AveragePool",
        "Conv",
        "ConvTranspose",
        "Hardmax",
        "LogSoftmax",
        "MaxPool",
        "Resize",
        "Softmax",
        "Upsample",
    )
)
_NOT_FOLDED = RANDOM | {"DequantizeLinear"}
"""`dequantize_constants` folds the last, and keeps its scales."""


def fold_constants(model: ir.Model) -> bool:
    """Replace nodes that depend on no input with their values, and return whether anything changed."""
    names = {node: node.name for node in model.graph.all_nodes()}
    changed = optimizer.fold_constants_ir(
        model,
        onnx_shape_inference=True,
        output_size_limit=MAX_FOLDED_ELEMENTS,
        should_fold=lambda node: node.op_type not in _LEFT_TO_ONNXRUNTIME | _NOT_FOLDED and _is_small_enough(node),
    ).modified
    for node, name in names.items():  # The nodes of a branch that was taken have been given a prefix.
        node.name = name
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    changed |= _take_settled_choices(model.graph)
    RemoveUnusedNodesPass()(model)
    return _fold_in_onnxruntime(model) or changed


def _take_settled_choices(graph: ir.Graph) -> bool:
    """Remove each Where that always takes one side, as TensorFlow's divide_no_nan does with a constant divisor."""
    changed = False
    for node in graph:
        condition = constant_of(node.inputs[0]) if (node.domain, node.op_type) == ("", "Where") else None
        if condition is not None and condition.all() == condition.any():
            taken, shape = node.inputs[1 if condition.all() else 2], node.outputs[0].shape
            if taken and shape is not None and shape.is_static() and taken.shape == shape:
                node.op_type, changed = "Identity", True
                node.resize_inputs(1)
                node.replace_input_with(0, taken)
    return changed


def _is_small_enough(node: ir.Node) -> bool:
    shapes = [value.shape for value in node.outputs if value.shape is not None and value.shape.is_static()]
    return all(math.prod(shape.numpy()) <= MAX_FOLDED_ELEMENTS for shape in shapes)


def _fold_in_onnxruntime(model: ir.Model) -> bool:
    """Folds what onnxscript leaves: the operators above, and those with several outputs."""
    foldable = [
        node
        for node in model.graph
        if all(value is None or value.is_initializer() for value in node.inputs)
        and not any(value.is_graph_output() for value in node.outputs)
        and not any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
        and node.op_type not in _NOT_FOLDED
        and _is_small_enough(node)
    ]
    if not foldable:
        return False
    graph, changed = freeze(model), False
    for node in foldable:
        values = [value for value in node.outputs if value.name]
        tensors = [graph.tensors[str(value.name)] for value in values]
        try:
            results = Session(graph.extract([graph.producer[tensors[0]]], [], tensors), optimize=False).run({})
        except NpumakeError:
            continue  # It stays in the graph, where the partition report names it.
        if all(isinstance(result, np.ndarray) for result in results.values()):
            for value, (name, result) in zip(values, results.items(), strict=True):
                value.replace_all_uses_with(new_constant(model.graph, name, result))
            model.graph.remove(node, safe=True)
            changed = True
    return changed
