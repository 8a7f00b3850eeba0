"""QuantizeLinear and DequantizeLinear. A pair of them says which integers a tensor is stored as."""

import math
from dataclasses import replace

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.constraints import constant, one_of, requires
from npumake.lowering.context import Lowering
from npumake.lowering.encodings import STORED_TYPES, encoding_of, integers_of
from npumake.lowering.network.layers import Value
from npumake.lowering.registry import Operator, register


def _lower(lowering: Lowering, node: Node) -> Value:
    """Lowers a conversion. Most often the layer before has stored its result so already, and nothing is left to do."""
    encoding = encoding_of(node)
    assert encoding is not None, "the constraints admit no other"
    return lowering.rounded(lowering.value(node.inputs[0]), encoding, node.inputs[0])


def _odd_scale(node: Node) -> str | None:
    scales = node.inputs[1].array.astype(np.float64).reshape(-1)
    return next((f"it holds {scale:g}" for scale in scales if not 0 < scale < math.inf), None)


_CONSTRAINTS = (
    constant("y_scale", "y_zero_point", "x_scale", "x_zero_point"),
    one_of("block_size", 0),
    requires("scale", "finite, and above 0", _odd_scale, "quantize the model again"),
    requires(
        "stored type",
        "an integer of 8 or 16 bits",
        lambda node: None if integers_of(node).dtype in STORED_TYPES else str(integers_of(node).dtype),
        "quantize the activations to 8 or 16 bits",
    ),
)
_QUANTIZE = Operator(_lower, _CONSTRAINTS, moves_data=True)
register(_QUANTIZE, "QuantizeLinear")
register(replace(_QUANTIZE, lower=lambda lowering, node: lowering.value(node.inputs[0])), "DequantizeLinear")
