"""Convolutions with zeros written out in their weights, in place of what a kernel lacks."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights
from npumake.toolchains.qdq.respelling import Speller


def safe_depthwise(speller: Speller, node: Node) -> ir.Value | None:
    """Avoid three faults of Qualcomm's depthwise kernels.

    They do not combine a dilation with a stride. At 16 bits the compiler crashes on a single tap over a small
    map, and a strided kernel of more than 3 taps pads with a value near 0.
    """
    (x, given, bias), kernel, attributes = node.inputs, node.inputs[1].shape[2:], dict(node.attributes)
    if given.shape[1] > 1:
        return None
    strides, pads = attributes.get("strides") or [1], attributes.get("pads") or [0] * 2 * len(kernel)
    source: Tensor | ir.Value = x
    if speller.bits == 16 and max(kernel) == 1:
        stored, rim = speller.body.weights[given.name], [(0, 0)] * 2 + [(1, 1)] * len(kernel)
        attributes |= {"kernel_shape": [3] * len(kernel), "pads": [each + 1 for each in pads]}
        attributes.pop("dilations", None)
        return speller.node(
            "Conv", x, speller.constant(replace(stored, integers=np.pad(stored.integers, rim))), bias, **attributes
        )
    if speller.bits == 16 and max(strides) > 1 and any(pads) and (max(kernel) > 3 or _is_dilated(node)):
        source = speller.moved("Pad", x, speller.integers(0, 0, *pads[: len(kernel)], 0, 0, *pads[len(kernel) :]))
        del attributes["pads"]
    if max(strides) > 1 and _is_dilated(node):
        return _written_out(speller, node, source, attributes, 1)
    return None if source is x else speller.node("Conv", source, given, bias, **attributes)


def dense_transposed(speller: Speller, node: Node) -> ir.Value | None:
    """A transposed convolution without dilation, and without groups unless it is depthwise."""
    groups = node.attributes.get("group", 1)
    merged = 1 if node.inputs[1].shape[:2] == (groups, 1) else groups
    return (
        _written_out(speller, node, node.inputs[0], node.attributes, merged)
        if merged > 1 or _is_dilated(node)
        else None
    )


def _is_dilated(node: Node) -> bool:
    return max(node.attributes.get("dilations") or [1]) > 1


def _written_out(
    speller: Speller, node: Node, x: Tensor | ir.Value, attributes: dict[str, Any], merged_groups: int
) -> ir.Value:
    _, given, bias = node.inputs
    attributes = {name: value for name, value in attributes.items() if name != "dilations"}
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
