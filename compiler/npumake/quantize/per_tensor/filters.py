"""A weighted node's weights in one layout for all operators, and their rounding to 8 bits."""

import math

import numpy as np

from npumake.graph.model import Node
from npumake.graph.weight_steps import WeightSteps
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights
from npumake.quantize.weights import Rounded, limits, round_in_place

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
    groups, outputs, _, inputs = filters.shape
    steps = np.divide(np.moveaxis(filters, 2, 0), scale.reshape(groups, outputs, 1), order="C", dtype=np.float32)
    before, (*_, height, width) = steps.sum(0), (1, 1, *node.inputs[1].shape[2:])
    if node.op == "ConvTranspose":  # Neighbouring taps write different pixels, and each of those meets only some.
        np.clip(np.rint(steps, out=steps), *limits(bits), out=steps)
        mean = mean / math.prod(node.attributes.get("strides") or [1])
    else:
        round_in_place(steps, height, width, bits)
    drift = np.einsum("goi,gi->go", steps.sum(0) - before, mean.reshape(groups, inputs)).ravel() * scale
    return Rounded(np.moveaxis(steps, 0, 2).astype(np.int8), scale, drift)


def stored_weights(node: Node, rounded: Rounded, is_shared: bool) -> Int8Weights:
    scale = np.asarray(rounded.scale[:1] if is_shared else rounded.scale, np.float32)
    return Int8Weights(np.ascontiguousarray(as_given(node, rounded.integers)), scale, int(node.op == "ConvTranspose"))
