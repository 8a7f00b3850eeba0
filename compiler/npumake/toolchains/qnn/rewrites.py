"""Respells the operators that Qualcomm's provider refuses, runs in float16, or gets wrong."""

from npumake.config.target import QnnTarget
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qdq.respelling import Respelling, respelled
from npumake.toolchains.qdq.spellings import activations, arithmetic, convolution, normalization, pooling, resize
from npumake.toolchains.qdq.spellings.fusing import fused
from npumake.toolchains.qdq.spellings.movement import with_few_axes, without_unread_parts
from npumake.toolchains.qnn.overruns import padded_silu, padded_softplus
from npumake.toolchains.rewrites.simplify import REWRITES, simplified

FIRST_WITH_WIDE_PRODUCTS = 73
"""The first `htp_arch` that multiplies 16 bits by 16 bits."""

_SPELLINGS: dict[str, Respelling] = {
    "AveragePool": pooling.plain_pool,
    "Celu": activations.celu,
    "Clip": activations.clip_by_comparisons,
    "Conv": convolution.safe_depthwise,
    "ConvTranspose": convolution.dense_transposed,
    "Erf": activations.erf_by_tanh,
    "Identity": activations.rounding_as_difference,
    "LayerNormalization": normalization.over_last_axis,
    "Log": activations.wide_logarithm,
    "MaxPool": pooling.plain_pool,
    "Mish": activations.mish,
    "PRelu": activations.wide_prelu,
    "Pow": arithmetic.power,
    "RMSNormalization": normalization.over_last_axis,
    "ReduceL1": pooling.sum_of_terms,
    "ReduceSumSquare": pooling.sum_of_terms,
    "Resize": resize.plain_resize,
    "Selu": activations.selu,
    "Softsign": activations.softsign,
    "Swish": activations.swish_as_product,
}
_OF_SPELLINGS_TOO: dict[str, Respelling] = {"Mul": padded_silu, "Softplus": padded_softplus}
"""For the nodes that Swish and Mish become, as for those of the source."""


def for_htp(body: PerTensorGraph, target: QnnTarget) -> PerTensorGraph:
    body = simplified(body, (fused, *REWRITES, with_few_axes, without_unread_parts))
    storage: dict[str, Respelling] = {"LayerNormalization": normalization.with_integer_bias}
    if target.htp_arch >= FIRST_WITH_WIDE_PRODUCTS:
        storage["MatMul"] = arithmetic.signed_matrix_product
    return respelled(respelled(body, _SPELLINGS), storage | _OF_SPELLINGS_TOO)
