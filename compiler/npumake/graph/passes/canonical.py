"""The order of passes that makes a graph canonical."""

import json
from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes import common

from npumake.graph.interface import ABSORBED
from npumake.graph.passes.attention import drop_unit_factors, spell_out_attention
from npumake.graph.passes.batch_norm import fold_batch_norms
from npumake.graph.passes.blocked_layout import undo_blocked_layout
from npumake.graph.passes.constants import fold_constants
from npumake.graph.passes.einsum import spell_out_einsums
from npumake.graph.passes.fused_operators import spell_out_fused_operators
from npumake.graph.passes.indexing import spell_out_indexing
from npumake.graph.passes.integer_operators import spell_out_integer_operators
from npumake.graph.passes.integer_weights import dequantize_constants, record_weight_steps
from npumake.graph.passes.key_bias import zero_key_biases
from npumake.graph.passes.loops import unroll_loops
from npumake.graph.passes.masks import gather_masks
from npumake.graph.passes.measured_shapes import measure_shapes
from npumake.graph.passes.moments import centre_moments
from npumake.graph.passes.names import name_nodes, strip_notes
from npumake.graph.passes.norms import spell_out_norms
from npumake.graph.passes.recurrent import unroll_recurrent_layers
from npumake.graph.passes.reductions import spell_out_reductions, split_long_reductions
from npumake.graph.passes.rotary import spell_out_rotary_embeddings
from npumake.graph.passes.rounding import pair_roundings
from npumake.graph.passes.selections import spell_out_selections
from npumake.graph.passes.shapes import infer_shapes
from npumake.graph.passes.spelling import SOURCE_NAMES, record_reasons
from npumake.graph.passes.volumes import spell_out_volumes
from npumake.graph.passes.windows import explicit_windows

MAX_ROUNDS = 32
_SPELLINGS = (
    unroll_loops,
    undo_blocked_layout,
    spell_out_fused_operators,
    unroll_recurrent_layers,
    spell_out_rotary_embeddings,
    spell_out_attention,
    spell_out_norms,
    spell_out_reductions,
    spell_out_einsums,
    spell_out_indexing,
)


def canonicalize(model: ir.Model) -> bool:
    """Run the passes in order, and return whether the graph may now be more exact in float32 than its source.

    The opset stays the source's: version converters change the meaning of some operators.
    """
    spell_out_integer_operators(model)
    _fold(model)
    _rewrite(model, pair_roundings)
    for _ in range(MAX_ROUNDS):  # What one pass writes, or the shapes that it reveals, may let another proceed.
        if not (_rewrite(model, *_SPELLINGS) or _rewrite(model, measure_shapes)):
            break
    _rewrite(model, centre_moments, gather_masks, spell_out_selections, drop_unit_factors, split_long_reductions)
    is_more_exact = zero_key_biases(model)
    for node, names in fold_batch_norms(model).items():
        node.meta[SOURCE_NAMES] = [*node.meta.get(SOURCE_NAMES, [node.name]), *names]
    _rewrite(model, spell_out_volumes)
    _separate_outputs(model)
    _compute_constant_outputs(model.graph)
    common.RemoveUnusedNodesPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    name_nodes(model)
    strip_notes(model)
    absorbed = {n.name: [each for each in n.meta.get(SOURCE_NAMES, ()) if each != n.name] for n in model.graph}
    model.metadata_props[ABSORBED] = json.dumps({name: names for name, names in absorbed.items() if names})
    record_reasons(model)
    record_weight_steps(model)
    return is_more_exact


def _rewrite(model: ir.Model, *passes: Callable[[ir.Model], bool]) -> bool:
    """Run each pass, fold after those that change something, and return whether any did."""
    changed = False
    for rewrite in passes:
        if rewrite(model):
            _fold(model)
            changed = True
    return changed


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
