"""Pools and reductions in the forms that integer kernels get right."""

import math

import numpy as np
import onnx_ir as ir

from npumake.graph.model import Node
from npumake.lowering.ops.reductions import reduced_axes
from npumake.numerics import Array
from npumake.toolchains.qdq.respelling import Speller


def plain_pool(speller: Speller, node: Node) -> ir.Value | None:
    """Turn `ceil_mode` into padding, and drop dilations of 1, on which onnxruntime's integer kernel fails."""
    attributes, x = dict(node.attributes), node.inputs[0]
    if max(attributes.pop("dilations", [1])) > 1 or not node.attributes.keys() & {"ceil_mode", "dilations"}:
        return None
    attributes.pop("ceil_mode", None)
    before, after, overhang = _padding(node)
    if overhang.any() and attributes.pop("count_include_pad", 0) and (before + after).any():
        return average_of_whole_windows(speller, node)  # The pads count, but the overhang must not.
    return speller.node(node.op, x, **attributes | {"pads": np.append(before, after + overhang).tolist()})


def average_of_whole_windows(speller: Speller, node: Node) -> ir.Value:
    """Count all padding as zeros, and then make up for those that should not have counted."""
    x, kernel, strides = node.inputs[0], *_window(node)
    before, after, overhang = _padding(node)
    attributes = {"kernel_shape": kernel, "strides": strides, "pads": np.append(before, after + overhang).tolist()}
    pooled = speller.node("AveragePool", x, grid=speller.grid(node.output), count_include_pad=1, **attributes)
    gains, counts_pads = np.ones((1, 1)), node.attributes.get("count_include_pad", 0)
    for axis, size in enumerate(x.shape[2:]):
        starts = np.arange(node.output.shape[2 + axis]) * strides[axis] - before[axis]
        low, high = -before[axis] * counts_pads, size + after[axis] * counts_pads
        counted = np.minimum(starts + kernel[axis], high) - np.maximum(starts, low)
        gains = np.multiply.outer(gains, kernel[axis] / np.maximum(counted, 1))
    return pooled if (gains == 1).all() else speller.node("Mul", pooled, speller.reals(gains))


def _window(pool: Node) -> tuple[list[int], list[int]]:
    kernel = pool.attributes["kernel_shape"]
    return kernel, pool.attributes.get("strides") or [1] * len(kernel)


def _padding(pool: Node) -> tuple[Array, Array, Array]:
    """By axis: the pads before and after, and how far `ceil_mode` lets the last window go past them."""
    kernel, strides = _window(pool)
    before, after = np.reshape(pool.attributes.get("pads") or [0] * 2 * len(kernel), (2, -1))
    reach = (np.array(pool.output.shape[2:]) - 1) * strides + kernel
    return before, after, np.maximum(reach - pool.inputs[0].shape[2:] - before - after, 0)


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
