"""Predicts how much noise in each slot disturbs the outputs, by carrying squared gains backwards.

An importance times a noise variance is a share of the outputs' power. Noise is taken as white, so this is an estimate.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from npumake.lowering.network.layers import ROW_KINDS, Kind, Layer, Network, Operand
from npumake.numerics import MEAN_BITS, Array
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.slots import Slots, observed, spread

POOLING_EXPONENT = 1.5
"""Independent noise adds up with a power of 1, and equal noise with 2. Earlier layers make neighbours partly alike."""
SATURATING_LOGITS = 4
"""Once logits deviate by more than this, most rows of a softmax have one winner, and hardly respond to noise."""


@dataclass(frozen=True)
class Importance:
    slots: Array
    accumulators: dict[Layer, Array]
    """For each output channel, of the kernel's result before the gain."""


def importance_of(
    network: Network,
    slots: Slots,
    statistics: Statistics,
    parts: Collection[Array],
    sensitivity: Mapping[str, float] | None = None,
) -> Importance:
    """Predicts each slot's importance. Each of the output's `parts` counts alike, so boxes do not drown scores.

    `sensitivity` names tensors whose noise counts at least so many times as much as an output's.
    """
    found, busy = np.zeros(network.slot_count), slots.busy
    for part in parts:
        found[part] = 1 / (slots.power[part].sum() * len(parts))
    for origin in network.origins if sensitivity else ():
        if sensitivity and origin.tensor in sensitivity and (power := slots.power[origin.slots].sum()) > 0:
            found[origin.slots] = np.maximum(found[origin.slots], sensitivity[str(origin.tensor)] / power)
    accumulators: dict[Layer, Array] = {}
    written = np.zeros(network.slot_count)
    computing = [layer for layer in network.layers if layer.kernel.kind != Kind.COPY]
    for layer in computing:
        np.add.at(written, layer.y.slots, _pixels(layer))
    for layer in reversed(computing):
        y = layer.y.slots
        share = (found[y] * _pixels(layer) / written[y]).sum(0) * _slope_squared(layer, busy, statistics)
        accumulators[layer] = accumulator = share * layer.gain**2
        if layer.addend and layer.addend_gain is not None:
            _add(found, layer.addend, share * layer.addend_gain**2)
        _through_kernel(found, layer, accumulator, slots)
    return Importance(found, accumulators)


def output_parts(network: Network, slots: Slots) -> dict[str, Array]:
    """For each tensor that is, or is joined into, an output: the slots that get there."""
    reaching = np.zeros(network.slot_count, bool)
    for value in network.outputs.values():
        reaching[value.slots] = True
    parts = [(each.tensor, np.array(each.slots)[reaching[each.slots]]) for each in network.origins if each.tensor]
    return {name: part for name, part in parts if slots.power[part].sum() > 0}


def _pixels(layer: Layer) -> int:
    return math.prod(layer.y.view.shape[:3])


def _add(found: Array, operand: Operand, amounts: Array) -> None:
    shares = np.broadcast_to(np.minimum(amounts / len(operand.slots), 1e100), operand.slots.shape)
    np.add.at(found, operand.slots.ravel(), shares.ravel())  # NumPy's `at` misreads values that it must broadcast.


def _slope_squared(layer: Layer, busy: Array, statistics: Statistics) -> Array | float:
    activation = layer.activation
    if activation.function is None or activation.argument is None:
        return np.maximum(busy[layer.y.slots[0]], 0.01) if activation.low == 0 else 1.0
    seen = observed(statistics, activation.argument)
    points, nudge = spread(seen), (seen.highs[0].astype(np.float64) - seen.lows[0]) / 256 + 1e-12
    with np.errstate(all="ignore"):
        above, below = (np.clip(points + side * nudge, seen.lows[0], seen.highs[0]) for side in (1, -1))
        slopes = (activation.function(above) - activation.function(below)) / (above - below)
        squares = np.minimum(np.nan_to_num(slopes, nan=0, posinf=0, neginf=0) ** 2, 1e30).mean(0)
    return np.asarray(squares) if len(squares) == len(layer.gain) else float(squares.mean())


def _through_kernel(found: Array, layer: Layer, accumulator: Array, slots: Slots) -> None:
    kernel, taps = layer.kernel, math.prod(layer.kernel.window.kernel)
    x, other, weights = kernel.x, kernel.other, kernel.weights
    if weights is not None and kernel.kind == Kind.CONV:
        squares = np.einsum("ohwi,ohwi->oi", weights, weights)
        _add(found, x, np.einsum("o,oi->i", accumulator, squares))
    elif weights is not None:
        _add(found, x, accumulator * np.square(weights, dtype=np.float64).sum((1, 2, 3)))
    elif kernel.kind == Kind.SOFTMAX:  # A probability changes by its own size times the logit's change.
        gains = slots.power[layer.y.slots].mean(0) / (layer.gain**2 + 1e-300)
        _add(found, x, accumulator * gains / (1 + slots.variance[x.slots].mean() / SATURATING_LOGITS**2))
    elif kernel.kind in ROW_KINDS:
        # A few huge rows would swamp a mean of the deviations, so the typical gain is read off the channels.
        gains = slots.variance[layer.y.slots].mean(0) / (layer.gain**2 * slots.variance[x.slots].mean(0) + 1e-100)
        _add(found, x, accumulator * np.median(gains))
    elif other and kernel.kind == Kind.MATMUL:
        # What all keys or all values have in common cancels in attention, so variances count, not powers.
        x_power, other_power = (slots.variance[each.slots].mean(0) * x.view.shape[3] for each in (x, other))
        _add(found, x, (accumulator * other_power).sum(keepdims=True))
        _add(found, other, accumulator * x_power)
    elif other and kernel.kind == Kind.MULTIPLY:
        _add(found, x, accumulator * slots.power[other.slots].mean(0))
        _add(found, other, accumulator * slots.power[x.slots].mean(0))
    elif other:
        _add(found, x, accumulator / 2)
        _add(found, other, accumulator / 2)
    else:
        summed = taps**POOLING_EXPONENT
        _add(
            found,
            x,
            accumulator * {Kind.SUMPOOL: summed, Kind.MEANPOOL: summed * 4**MEAN_BITS / taps**2}.get(kernel.kind, 1),
        )
