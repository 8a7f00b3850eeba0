"""The rewrites that come before the import's check, since onnxruntime cannot serve as their reference."""

import onnx_ir as ir

from npumake.graph.passes.dynamic_quantization import undo_dynamic_quantization
from npumake.graph.passes.einsum import spell_out_irregular_einsums
from npumake.graph.passes.fused_operators import swish
from npumake.graph.passes.shapes import infer_shapes
from npumake.graph.passes.spelling import Make, attributes_of, inputs_of, spell_out
from npumake.graph.passes.windows import defeats_onnxruntime, explicit_windows


def repair(model: ir.Model) -> None:
    """Rewrite what onnxruntime refuses or gets wrong, take out dynamic quantization's rounding, and infer shapes."""
    undo_dynamic_quantization(model)
    spell_out(model, dict.fromkeys(("GeGLU", "SwiGLU"), _gated), shapeless=True)
    _restore_cache_outputs(model)
    infer_shapes(model)
    spell_out_irregular_einsums(model)
    if any(map(defeats_onnxruntime, model.graph.all_nodes())):
        explicit_windows(model)


def _gated(make: Make, node: ir.Node, rank: int) -> ir.Value:
    gate, values = inputs_of(node, 2)
    curve = swish(make, node, rank) if node.op_type == "SwiGLU" else make("Gelu", gate, **attributes_of(node))
    return make("Mul", curve, values)


def _restore_cache_outputs(model: ir.Model) -> None:
    """Give back the unused outputs of each Attention that reads a cache. onnxruntime does not run it without them."""
    for node in model.graph.all_nodes():
        if (node.domain, node.op_type) == ("", "Attention") and inputs_of(node, 5)[4]:
            node.resize_outputs(max(len(node.outputs), 3))
            for value, name in zip(node.outputs[1:], ("present_key", "present_value"), strict=False):
                value.name = value.name or f"{node.name}.{name}"
