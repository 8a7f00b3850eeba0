"""The multiply-accumulates of operators that only the CPU runs, from the shapes of their inputs and outputs."""

import math
from collections.abc import Callable

from npumake.graph.model import Node

Count = Callable[[Node], int]


def recurrent_macs(node: Node) -> int:
    """Every weight is used once for each step of each sequence."""
    return math.prod(node.inputs[0].shape[:2]) * (node.inputs[1].size + node.inputs[2].size)


def _convolution(weights_at: int) -> Count:
    return lambda node: node.output.size * math.prod(node.inputs[weights_at].shape[1:])


def _matrix_product(node: Node) -> int:
    shape = node.inputs[0].shape
    if node.attributes.get("transA") and len(shape) > 1:
        return node.output.size * shape[0 if node.attributes.get("transBatchA") else -2]
    return node.output.size * shape[-1]


def _einsum(node: Node) -> int:
    """Operands are multiplied from the left, and an index is summed away once nothing later has it."""
    terms, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    operands = [_index_sizes(term, t.shape) for term, t in zip(terms.split(","), node.inputs, strict=True)]
    kept = set(result) if arrow else {index for index in terms if terms.count(index) == 1}
    held, total = operands[0], 0
    for number, operand in enumerate(operands[1:], 2):
        held = {index: max(held.get(index, 0), operand.get(index, 0)) for index in held | operand}
        total += math.prod(held.values())
        needed = kept.union(*operands[number:])
        held = {index: size for index, size in held.items() if index in needed or index.isdigit()}
    return total


def _index_sizes(term: str, shape: tuple[int, ...]) -> dict[str, int]:
    """The axes under an ellipsis are numbered from its end, as broadcasting aligns them."""
    before, _, after = term.partition("...")
    broadcast = map(str, reversed(range(len(shape) - len(before) - len(after))))
    return dict(zip([*before, *broadcast, *after], shape, strict=True))


def _attention(node: Node) -> int:
    """ONNX's own: queries by keys, and then weights by values."""
    keys = sum(tensor.shape[-2] for tensor in (node.inputs[1], node.input("past_key")) if tensor)
    return (node.inputs[0].size + node.output.size) * keys


def _projecting_attention(node: Node) -> int:
    """onnxruntime's, whose weights give the queries, the keys and the values."""
    (batch, tokens, values), weights = node.output.shape, node.inputs[1]
    keys = node.outputs[1].shape[-2] if len(node.outputs) > 1 else tokens
    return batch * tokens * (weights.size + keys * (weights.shape[1] + values) // 2)


def _multi_head_attention(node: Node) -> int:
    """Keys come from the cache that it writes, packed with the queries, split into heads, or plain."""
    queries = node.inputs[0]
    if len(node.outputs) > 1:
        keys = node.outputs[1].shape[2]
    elif len(queries.shape) == 5:
        keys = queries.shape[1]
    else:
        keys = node.inputs[1].shape[2 if len(node.inputs[1].shape) == 4 else 1]
    is_packed = len(queries.shape) == 5 or not any(node.proto.input[1:2])
    return ((node.output if is_packed else queries).size + node.output.size) * keys


def _fourier_transform(axis_of: Callable[[Node], int]) -> Count:
    """A fast transform of n complex points takes 2 n log2(n) real products."""
    return lambda node: node.output.size * max(node.output.shape[axis_of(node)] - 1, 1).bit_length()


def _linear_model(node: Node) -> int:
    return math.prod(node.inputs[0].shape[:-1]) * len(node.attributes["coefficients"])


def _contributed(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


_CONVOLUTIONS = ["ConvInteger", "DeformConv", "com.microsoft.nchwc.Conv", *_contributed("FusedConv", "NhwcFusedConv")]
_PRODUCTS = [
    *("MatMulInteger", "QLinearMatMul"),
    *_contributed("CDist", "DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "QGemm", "TransposeMatMul"),
    *_contributed("MatMulBnb4", "MatMulFpQ4", "MatMulInteger16", "MatMulIntegerToFloat", "MatMulNBits"),
]
RECURRENT = ("LSTM", "GRU", "RNN")
CPU_MACS: dict[str, Count] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolution(weights_at=1)),
    **dict.fromkeys(["QLinearConv", *_contributed("QLinearConv")], _convolution(weights_at=3)),
    **dict.fromkeys(_PRODUCTS, _matrix_product),
    **dict.fromkeys([*RECURRENT, *_contributed("DynamicQuantizeLSTM")], recurrent_macs),
    **dict.fromkeys(_contributed("Attention", "QAttention"), _projecting_attention),
    **dict.fromkeys(_contributed("GroupQueryAttention", "MultiHeadAttention"), _multi_head_attention),
    **dict.fromkeys(["ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor"], _linear_model),
    "Attention": _attention,
    "DFT": _fourier_transform(lambda node: node.attributes.get("axis", 1 if node.opset < 20 else -2)),
    "Einsum": _einsum,
    "STFT": _fourier_transform(lambda _: -2),
}
