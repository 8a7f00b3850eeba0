"""Convolutions with zeros written out in their weights, in place of what a kernel lacks."""

from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights
from npumake.toolchains.qdq.respelling import Speller


def safe_depthwise(speller: Speller, node: Node) -> ir.Value | None:
    """Avoid three faults of Qualcomm's depthwise kernels.

    They do not combine a dilation with a stride. At 16 bits the compiler crashes on a single tap over a small map, and
    the kernel for 5 taps with a stride pads with a value beside 0.
    """
    weights, is_strided = node.inputs[1], max(node.attributes.get("strides") or [1]) > 1
    steps = _dilations(node)
    span = max((size - 1) * step + 1 for size, step in zip(weights.shape[2:], steps, strict=True))
    needs_rim = speller.bits == 16 and (span == 1 or (is_strided and span in (4, 5)))
    if weights.shape[1] == 1 and (needs_rim or (is_strided and max(steps) > 1)):
        return _written_out(speller, node, merged_groups=1, rim=int(needs_rim))
    return None


def dense_transposed(speller: Speller, node: Node) -> ir.Value | None:
    """A transposed convolution without dilation, and without groups unless it is depthwise.

    Qualcomm's kernel also gets `output_padding` wrong where the taps leave gaps between the strides.
    """
    groups = node.attributes.get("group", 1)
    merged = 1 if node.inputs[1].shape[:2] == (groups, 1) else groups
    axes = zip(node.inputs[1].shape[2:], node.attributes.get("strides") or (), _overhang(node), strict=False)
    if merged > 1 or max(_dilations(node)) > 1 or any(more and taps < stride for taps, stride, more in axes):
        return _written_out(speller, node, merged, rim=0)
    return None


def _overhang(node: Node) -> list[int]:
    return node.attributes.get("output_padding") or [0] * (len(node.output.shape) - 2)


def _dilations(node: Node) -> list[int]:
    return node.attributes.get("dilations") or [1] * (len(node.output.shape) - 2)


def _written_out(speller: Speller, node: Node, merged_groups: int, rim: int) -> ir.Value:
    """`rim` is how many taps of 0 go around the kernel. An `output_padding` becomes more of them."""
    x, given, bias = node.inputs
    stored, steps = speller.body.weights.get(given.name), _dilations(node)
    array = _spread(stored.integers if stored else given.array, steps, merged_groups)
    array = np.pad(array, [(0, 0)] * 2 + [(rim, rim + more) for more in _overhang(node)])
    if stored:
        scale = stored.scale if stored.scale.size == 1 else np.tile(stored.scale, merged_groups)
        weights = speller.constant(Int8Weights(array, scale, stored.axis))
    else:
        weights = speller.constant(array)
    kept = {name: value for name, value in node.attributes.items() if name not in ("dilations", "output_padding")}
    attributes: dict[str, Any] = kept | {
        "kernel_shape": array.shape[2:],
        "group": node.attributes.get("group", 1) // merged_groups,
        "pads": [each + rim for each in node.attributes.get("pads") or [0] * 2 * len(steps)],
    }
    return speller.node(node.op, x, weights, bias, **attributes)


def _spread(weights: Array, steps: list[int], groups: int) -> Array:
    """Put zeros between the taps, and lay the groups along the diagonal of the first two axes."""
    rows, columns, *kernel = weights.shape
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, steps, strict=True)]
    spread = np.zeros((groups, rows // groups, groups, columns, *spans), weights.dtype)
    taps = tuple(slice(None, None, step) for step in (1, 1, *steps))
    for group, block in enumerate(np.split(weights, groups)):
        spread[group, :, group][taps] = block
    return spread.reshape(rows, groups * columns, *spans)
