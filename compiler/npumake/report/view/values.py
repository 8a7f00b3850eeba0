"""Tensors and attributes as short text. What could be a weight is described, never shown."""

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from npumake.graph.model import Tensor
from npumake.report.console import shape_text

MAX_ITEMS = 16
MAX_STRING_BYTES = 120


def tensor_text(tensor: Tensor) -> str:
    """Describe a tensor, with its values if it is a short int64 constant, as ONNX's shapes, axes and pads are."""
    text = f"{tensor.dtype or 'unknown type'} {shape_text(tensor.dims)}"
    is_argument = tensor.is_constant and tensor.dtype == np.int64 and len(tensor.shape) < 2 and tensor.size <= MAX_ITEMS
    return f"{text} = {tensor.array.tolist()}" if is_argument else text


def edge_text(tensor: Tensor) -> str:
    if tensor.dims is None:
        return "?"
    return "×".join("?" if size is None else str(size) for size in tensor.dims) or "scalar"


def attribute_text(attribute: AttributeProto) -> str:
    """Describe an attribute, without lists of floats or long strings, where some operators keep their weights."""
    value = helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.INT:
            return str(value)
        case AttributeProto.FLOAT:
            return str(np.float32(value))
        case AttributeProto.STRING:
            return _string_text(value)
        case AttributeProto.INTS if len(value) <= MAX_ITEMS:
            return str(value)
        case AttributeProto.STRINGS if len(value) <= MAX_ITEMS:
            return ", ".join(map(_string_text, value))
        case AttributeProto.TENSOR:
            return f"a tensor: {TensorProto.DataType.Name(value.data_type).lower()} {shape_text(value.dims)}"
        case AttributeProto.GRAPH:
            return f"a subgraph of {len(value.node):,} node(s)"
    kind = AttributeProto.AttributeType.Name(attribute.type).lower().replace("_", " ")
    return f"{len(value):,} {kind}" if isinstance(value, list) else f"a {kind}"


def _string_text(value: bytes) -> str:
    return value.decode(errors="replace") if len(value) <= MAX_STRING_BYTES else f"{len(value):,} bytes"
