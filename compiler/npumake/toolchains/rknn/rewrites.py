"""Respells the operators that Rockchip's compiler lacks, crashes on, or gets wrong."""

from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qdq.opsets import body_in_opset
from npumake.toolchains.qdq.respelling import Respelling, respelled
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


def for_rknn(body: PerTensorGraph) -> PerTensorGraph:
    """The result may be in a later opset. A Gelu that is then spelled out has no pairs inside, and so is fused."""
    body = body_in_opset(body, max(body.graph.opset, GELU_OPSET))
    body = simplified(body, _REWRITES)
    return fold_pads(respelled(respelled(body, _SPELLINGS), {"LayerNormalization": normalization.with_all_arguments}))
