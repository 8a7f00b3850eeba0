"""A weighted node's weights in one layout for all operators, and their rounding to 8 bits."""

import math

import numpy as np

from npumake.graph.model import Node
from npumake.graph.weight_steps import WeightSteps
from npumake.lowering.network.layers import over_taps
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights
from npumake.quantize.weights import Rounded, limits, round_in_place, row_blocks

LARGEST = 127


def filters_of(node: Node) -> Array:
    """The weights as [group, output of the group, tap, input of the group]."""
    weights, groups = node.inputs[1].array, node.attributes.get("group", 1)
    grouped = weights.reshape(groups, -1, weights.shape[1], math.prod(weights.shape[2:]))
    return grouped.transpose((0, 2, 3, 1) if node.op == "ConvTranspose" else (0, 1, 3, 2))


def as_given(node: Node, filters: Array) -> Array:
    """Undo `filters_of`."""
    grouped = filters.transpose((0, 3, 1, 2) if node.op == "ConvTranspose" else (0, 1, 3, 2))
    return grouped.reshape(node.inputs[1].shape)


def largest_over_taps(filters: Array) -> Array:
    """[group, output, input]: the largest magnitude."""
    groups, outputs, taps, inputs = filters.shape
    return over_taps(filters.reshape(groups * outputs, 1, taps, inputs)).reshape(groups, outputs, inputs)


def has_one_scale(node: Node) -> bool:
    """Whether no axis of the node's weights is that of its output channels, so that they cannot have a scale each."""
    return node.op == "ConvTranspose" and node.attributes.get("group", 1) > 1


def largest_pairs(node: Node, filters: Array) -> Array:
    """By output channel: the largest sum of two weights whose products a kernel may add in 16 bits.

    Kernels pair them along the taps and inputs together, or along the inputs alone. Depthwise kernels pair none.
    """
    groups, outputs, _, inputs = filters.shape
    if node.op == "ConvTranspose" or outputs == inputs == 1:
        return np.zeros(groups * outputs)
    rows = (filters.reshape(groups, outputs, 1, -1), filters)[: 1 + inputs % 2]
    sums = [np.abs(each[..., :-1:2] + each[..., 1::2]).max((2, 3), initial=0) for each in rows]
    return np.asarray(np.max(sums, axis=0).ravel())


def weight_scales(filters: Array, least: Array, bits: int, is_shared: bool, given: WeightSteps | None) -> Array:
    """By output channel: the finest scale that holds its weights, and is at least `least`."""
    largest = np.maximum(filters.max((2, 3)), -filters.min((2, 3))).ravel()
    scale = np.maximum(largest / limits(bits)[1], least)
    if given and given.bits <= 8 and (largest < (LARGEST + 0.5) * np.array(given.scale)).all():
        scale = np.maximum(np.array(given.scale), least)
    scale = np.where(scale > 1e-30, scale, max(scale.max(), 1e-6))
    return np.asarray(np.full_like(scale, scale.max()) if is_shared else scale, np.float32)


def rounded_filters(node: Node, filters: Array, scale: Array, mean: Array, bits: int) -> Rounded:
    """Round the weights. `mean` has each input channel's, from which the drift of the results follows."""
    (groups, outputs, _, inputs), (*_, height, width) = filters.shape, (1, 1, *node.inputs[1].shape[2:])
    is_transposed = node.op == "ConvTranspose"  # Neighbouring taps then write different pixels, which each meet some.
    mean = mean.reshape(groups, inputs) / (math.prod(node.attributes.get("strides") or [1]) if is_transposed else 1)
    integers, drift = np.empty(filters.shape, np.int8), np.empty((groups, outputs))
    for rows in row_blocks(filters.swapaxes(0, 1)):
        divisors = scale.reshape(groups, outputs, 1)[:, rows]
        steps = np.divide(np.moveaxis(filters[:, rows], 2, 0), divisors, order="C", dtype=np.float32)
        before = steps.sum(0)
        if is_transposed:
            np.clip(np.rint(steps, out=steps), *limits(bits), out=steps)
        else:
            round_in_place(steps, height, width, bits)
        drift[:, rows] = np.einsum("goi,gi->go", steps.sum(0) - before, mean)
        integers[:, rows] = np.moveaxis(steps, 0, 2)
    return Rounded(integers, scale, drift.ravel() * scale)


def stored_weights(node: Node, rounded: Rounded, is_shared: bool) -> Int8Weights:
    scale = np.asarray(rounded.scale[:1] if is_shared else rounded.scale, np.float32)
    return Int8Weights(np.ascontiguousarray(as_given(node, rounded.integers)), scale, int(node.op == "ConvTranspose"))
