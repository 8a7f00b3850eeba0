"""Pools and reductions in the forms that integer kernels get right."""

import math

import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.lowering.ops.reductions import reduced_axes
from npumake.toolchains.qdq.respelling import Speller


def plain_pool(speller: Speller, node: Node) -> ir.Value | None:
    """Turn `ceil_mode` into padding, and drop dilations of 1, on which onnxruntime's integer kernel fails."""
    attributes, x = dict(node.attributes), node.inputs[0]
    if max(attributes.pop("dilations", [1])) > 1 or not node.attributes.keys() & {"ceil_mode", "dilations"}:
        return None
    attributes.pop("ceil_mode", None)
    kernel, rank = attributes["kernel_shape"], len(attributes["kernel_shape"])
    pads, strides = attributes.get("pads") or [0] * 2 * rank, attributes.get("strides") or [1] * rank
    before, after = pads[:rank], pads[rank:]
    overhang = [
        max((node.output.shape[2 + axis] - 1) * strides[axis] + kernel[axis] - size - before[axis] - after[axis], 0)
        for axis, size in enumerate(x.shape[2:])
    ]
    source: Tensor | ir.Value = x
    if any(overhang) and attributes.pop("count_include_pad", 0) and any(pads):  # The overhang must not count.
        source = speller.moved("Pad", x, speller.integers(0, 0, *before, 0, 0, *after))
        before = after = [0] * rank
    attributes["pads"] = [*before, *(own + more for own, more in zip(after, overhang, strict=True))]
    return speller.node(node.op, source, **attributes)


def mean_as_pool(speller: Speller, node: Node) -> ir.Value | None:
    """A mean over neighbouring axes is a pool."""
    x, axes = node.inputs[0], sorted(reduced_axes(node))
    if not axes or axes != list(range(axes[0], axes[-1] + 1)):
        return None
    outer, count, inner = (math.prod(x.shape[part]) for part in _parts(axes))
    grid, is_map = speller.grid(node.output), axes[0] == 2
    if inner > 1:
        pooled = speller.node(
            "AveragePool", speller.reshaped(x, 1, outer, count, inner), grid=grid, kernel_shape=[count, 1]
        )
    else:
        pooled = speller.node("GlobalAveragePool", x if is_map else speller.reshaped(x, 1, outer, count, 1), grid=grid)
        if is_map and len(node.output.shape) == len(x.shape):
            return pooled
    return speller.reshaped(pooled, *node.output.shape)


def _parts(axes: list[int]) -> list[slice]:
    return [slice(axes[0]), slice(axes[0], axes[-1] + 1), slice(axes[-1] + 1, None)]


def sum_of_terms(speller: Speller, node: Node) -> ir.Value:
    """ReduceL1 and ReduceSumSquare, with their terms computed first."""
    x, *axes = node.inputs
    reach = max(map(abs, speller.ends(x)))
    if node.op == "ReduceL1":
        terms = speller.node("Abs", x, grid=speller.span(reach))
    else:
        terms = speller.node("Mul", x, x, grid=speller.span(min(reach**2, speller.ends(node.output)[1])))
    return speller.node("ReduceSum", terms, *axes, **node.attributes)
