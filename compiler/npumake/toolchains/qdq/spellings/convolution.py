"""Convolutions with zeros written out in their weights, in place of dilations or groups."""

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights
from npumake.toolchains.qdq.respelling import Speller


def undilated_depthwise(speller: Speller, node: Node) -> ir.Value | None:
    """Qualcomm's depthwise kernel does not combine a dilation with unequal strides."""
    strides = set(node.attributes.get("strides") or [1]) | ({1} if len(node.output.shape) == 3 else set())
    is_depthwise = node.inputs[1].shape[1] == 1
    return _written_out(speller, node, 1) if is_depthwise and len(strides) > 1 and _is_dilated(node) else None


def dense_transposed(speller: Speller, node: Node) -> ir.Value | None:
    """A transposed convolution without dilation, and without groups unless it is depthwise."""
    groups = node.attributes.get("group", 1)
    merged = 1 if node.inputs[1].shape[:2] == (groups, 1) else groups
    return _written_out(speller, node, merged) if merged > 1 or _is_dilated(node) else None


def _is_dilated(node: Node) -> bool:
    return max(node.attributes.get("dilations") or [1]) > 1


def _written_out(speller: Speller, node: Node, merged_groups: int) -> ir.Value:
    x, given, bias = node.inputs
    attributes = {name: value for name, value in node.attributes.items() if name not in ("dilations", "kernel_shape")}
    stored = speller.body.weights.get(given.name)
    array = _spread(stored.integers if stored else given.array, node.attributes.get("dilations"), merged_groups)
    if stored:
        scale = stored.scale if stored.scale.size == 1 else np.tile(stored.scale, merged_groups)
        weights = speller.constant(Int8Weights(array, scale, stored.axis))
    else:
        weights = speller.constant(array)
    attributes |= {"kernel_shape": array.shape[2:], "group": attributes.get("group", 1) // merged_groups}
    return speller.node(node.op, x, weights, bias, **attributes)


def _spread(weights: Array, dilations: list[int] | None, groups: int) -> Array:
    """Put zeros between the taps, and lay the groups along the diagonal of the first two axes."""
    steps, (rows, columns, *kernel) = dilations or [1] * (weights.ndim - 2), weights.shape
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, steps, strict=True)]
    spread = np.zeros((groups, rows // groups, groups, columns, *spans), weights.dtype)
    for group, block in enumerate(np.split(weights, groups)):
        spread[group, :, group][(..., *(slice(None, None, step) for step in steps))] = block
    return spread.reshape(rows, groups * columns, *spans)
