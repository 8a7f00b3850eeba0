"""Respells operators as those for which onnxruntime has integer kernels."""

from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qdq.portable import with_shielded_float_layers
from npumake.toolchains.qdq.respelling import Respelling, in_integers, respelled
from npumake.toolchains.qdq.spellings import activations, arithmetic, pooling
from npumake.toolchains.qdq.spellings.movement import without_unread_parts
from npumake.toolchains.rewrites.pads import fold_pads
from npumake.toolchains.rewrites.simplify import simplified
from npumake.toolchains.rewrites.transposes import merge_transposes

_SPELLINGS: dict[str, Respelling] = {
    "Clip": activations.rounding_as_sum,
    "Div": arithmetic.quotient_as_product,
    "HardSigmoid": activations.hard_sigmoid_as_sum,
    "HardSwish": activations.hard_swish_as_product,
    "Identity": activations.rounding_as_sum,
    "Neg": arithmetic.negation_as_product,
    "ReduceMean": pooling.mean_as_pool,
    "Relu": activations.rounding_as_sum,
    "Sub": arithmetic.difference_as_sum,
    "Swish": activations.swish_as_product,
}


def for_integer_kernels(body: PerTensorGraph) -> PerTensorGraph:
    body = simplified(body, (merge_transposes, fold_pads, without_unread_parts, with_shielded_float_layers))
    return respelled(
        body, {op: in_integers(each) for op, each in _SPELLINGS.items()} | {"AveragePool": pooling.plain_pool}
    )
