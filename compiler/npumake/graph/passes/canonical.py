"""The order of passes that makes a graph canonical."""

import json

import onnx_ir as ir
from onnx_ir.passes import common

from npumake.graph.interface import ABSORBED
from npumake.graph.passes.batch_norm import fold_batch_norms
from npumake.graph.passes.constants import fold_constants
from npumake.graph.passes.einsum import spell_out_einsums
from npumake.graph.passes.integer_operators import spell_out_integer_operators
from npumake.graph.passes.integer_weights import dequantize_constants, record_weight_steps
from npumake.graph.passes.key_bias import zero_key_biases
from npumake.graph.passes.masks import gather_masks
from npumake.graph.passes.moments import centre_moments
from npumake.graph.passes.names import name_nodes, strip_notes
from npumake.graph.passes.norms import spell_out_norms
from npumake.graph.passes.rounding import pair_roundings
from npumake.graph.passes.shapes import infer_shapes
from npumake.graph.passes.windows import explicit_windows

MAX_ROUNDS = 32


def canonicalize(model: ir.Model) -> bool:
    """Run the passes in order, and return whether the graph may now be more exact in float32 than its source.

    The opset stays the source's: version converters change the meaning of some operators.
    """
    spell_out_integer_operators(model)
    _fold(model)
    for rewrite in (pair_roundings, spell_out_norms, spell_out_einsums, centre_moments, gather_masks):
        if rewrite(model):
            _fold(model)
    is_more_exact = zero_key_biases(model)
    absorbed = fold_batch_norms(model)
    _separate_outputs(model)
    _compute_constant_outputs(model.graph)
    common.RemoveUnusedNodesPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    name_nodes(model)
    strip_notes(model)
    model.metadata_props[ABSORBED] = json.dumps({node.name: names for node, names in absorbed.items()})
    record_weight_steps(model)
    return is_more_exact


def _fold(model: ir.Model) -> None:
    """Infer shapes and fold constants in turn, until neither reveals more to the other."""
    for _ in range(MAX_ROUNDS):
        infer_shapes(model)
        explicit_windows(model)
        if not (fold_constants(model) or dequantize_constants(model)):
            break
    common.IdentityEliminationPass()(model)


def _separate_outputs(model: ir.Model) -> None:
    """Give each output a value of its own. One that is also an input is skipped, or the pass would rename it."""
    outputs = model.graph.outputs
    passed = {index: value for index, value in enumerate(outputs) if value.is_graph_input()}
    for index in reversed(passed):
        outputs.pop(index)
    common.OutputFixPass()(model)
    for index, value in passed.items():
        outputs.insert(index, value)


def _compute_constant_outputs(graph: ir.Graph) -> None:
    """Gives each constant output a node, so that some segment produces it."""
    for index, value in enumerate(graph.outputs):
        if value.is_initializer():
            graph.outputs[index] = result = ir.Value(name=value.name, type=value.type, shape=value.shape)
            value.name = f"{value.name}.value"
            graph.append(ir.node("Identity", [value], outputs=[result]))
