"""Respells the operators that Rockchip's compiler lacks, crashes on, or gets wrong."""

import onnx_ir as ir

from npumake.graph.model import Node
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qdq.opsets import body_in_opset
from npumake.toolchains.qdq.respelling import Respelling, Speller, respelled
from npumake.toolchains.qdq.spellings import (
    activations,
    arithmetic,
    convolution,
    normalization,
    pooling,
    products,
    resize,
)
from npumake.toolchains.qdq.spellings.fusing import GELU_OPSET, fused
from npumake.toolchains.qdq.spellings.movement import concatenation_of_rows, with_few_axes, without_unread_parts
from npumake.toolchains.rewrites.blocks import merge_block_slices
from npumake.toolchains.rewrites.pads import fold_pads
from npumake.toolchains.rewrites.selections import merge_selections
from npumake.toolchains.rewrites.simplify import simplified
from npumake.toolchains.rewrites.transposes import merge_transposes

_REWRITES = (fused, merge_transposes, merge_block_slices, merge_selections, with_few_axes, without_unread_parts)
_SPELLINGS: dict[str, Respelling] = {
    "AveragePool": pooling.average_of_whole_windows,
    "Div": arithmetic.quotient_as_product,
    "Celu": activations.celu,
    "Concat": concatenation_of_rows,
    "ConvTranspose": convolution.dense_transposed,
    "Erf": activations.erf_by_tanh,
    "Gelu": activations.gelu_by_erf,
    "Gemm": products.gemm_as_convolution,
    "LayerNormalization": normalization.over_last_axis,
    "MatMul": products.product_of_stacks,
    "MaxPool": pooling.plain_pool,
    "Min": arithmetic.minimum_as_maximum,
    "Mish": activations.mish,
    "Pow": arithmetic.power,
    "RMSNormalization": normalization.over_last_axis,
    "ReduceL1": pooling.sum_of_terms,
    "ReduceSumSquare": pooling.sum_of_terms,
    "Resize": resize.plain_resize,
    "Selu": activations.selu,
    "Softmax": normalization.softmax_of_few_axes,
    "Softsign": activations.softsign,
}
_LAST_SPELLINGS: dict[str, Respelling] = {
    **dict.fromkeys(("Add", "Div", "Max", "Mul", "Pow", "Reciprocal", "Sub"), arithmetic.with_whole_operands),
    "LayerNormalization": normalization.with_all_arguments,
}
"""These also apply to what the others make."""


def for_rknn(body: PerTensorGraph) -> PerTensorGraph:
    """The result may be in a later opset. A Gelu that is then spelled out has no pairs inside, and so is fused."""
    body = body_in_opset(body, max(body.graph.opset, GELU_OPSET))
    body = simplified(body, _REWRITES)
    body = fold_pads(respelled(respelled(body, _SPELLINGS), _LAST_SPELLINGS))
    return respelled(body, {node.op: _with_own_pairs for node in body.graph.nodes if node.op != "Identity"})


def _with_own_pairs(speller: Speller, node: Node) -> ir.Value | None:
    """The compiler can crash where a layer in float and one in integers read the same tensor."""
    body, graph = speller.body, speller.body.graph
    shared = [x for x in node.operands if x.name in body.grids and any(map(body.bits, graph.consumers[x]))]
    if speller.bits or not shared or len(node.outputs) > 1:
        return None
    own = {x.name: speller.node("Identity", x, grid=body.grids[x.name]) for x in dict.fromkeys(shared)}
    return speller.node(
        node.op, *(own.get(name) or graph.tensors.get(name) for name in node.proto.input), **node.attributes
    )
