"""High effort: fits each layer's integer weights, scale and bias to what it will really read.

The quantized network advances one layer at a time, so each layer sees the errors of those before it. It corrects
only its own: matching the float model's means as well can run away in a deep network of ReLUs.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.lowering.network.layers import Kind, Layer
from npumake.numerics import Array, by_input
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantizer
from npumake.quantize.weights import Rounded, in_steps, limits
from npumake.tune.hessian import DEEPEST, round_jointly
from npumake.tune.layerwise import LayerwiseRun
from npumake.tune.patches import patches_of

GAINS = 0.9, 1.1
OUTPUTS_AT_ONCE = 2048


def fit_weights(
    quantizer: Quantizer, plan: Plan, inputs: Sequence[Mapping[str, Array]], threads: int
) -> tuple[Rounded, ...]:
    run, fitted = LayerwiseRun(quantizer, plan, inputs, threads), []
    with threadpool_limits(1):  # BLAS on one thread gives the same bits whatever the count of cores.
        for layer in quantizer.network.layers:
            rounded = None if layer.kernel.weights is None else plan.rounded(layer)
            if rounded and layer.kernel.filters and layer not in plan.kept.layers:
                rounded = _fitted(layer, rounded, plan, _patches(layer, run, len(inputs)))
            fitted += [rounded] if rounded else []
            if layer is not quantizer.network.layers[-1]:  # Nothing reads its result, which may be the largest.
                run.step(layer, rounded)
            run.release(layer)
    return tuple(fitted)


def _fitted(layer: Layer, plain: Rounded, plan: Plan, patches: Array) -> Rounded:
    """Fits one layer to `patches`, as [group, row, term]. A convolution is one group, as is each depthwise channel."""
    kernel, (groups, rows, terms) = layer.kernel, patches.shape
    weights = np.moveaxis(in_steps(kernel, plan.source(kernel.x).scale, plain.scale), 0, 1).reshape(groups, -1, terms)
    mean = patches.mean(1, keepdims=True, dtype=np.float64)
    patches -= mean.astype(np.float32)
    integers = plain.integers.reshape(weights.shape).astype(np.float32)
    if terms <= DEEPEST:
        units = by_input(plain.multipliers, terms)[None] if plain.multipliers.size else None
        integers = round_jointly(
            weights, patches, kernel.window.kernel, limits(plan.precision.weight_bits[layer]), units
        )
    gain = np.ones(weights.shape[:2])
    if kernel.filters and kernel.filters.taps is None:
        # Clipped weights shrink the result, and that compounds from layer to layer.
        wanted, got = (_energy(patches, each) + rows for each in (weights, integers))
        gain = np.sqrt(wanted / got).clip(*GAINS)
    drift = (gain * (integers * mean).sum(2) - (weights * mean).sum(2)).reshape(-1) * plain.scale
    whole = integers.reshape(plain.integers.shape).astype(plain.integers.dtype)
    return plan.recentred(layer, Rounded(whole, plain.scale * gain.reshape(-1), drift, plain.multipliers))


def _energy(patches: Array, weights: Array) -> Array:
    """The mean square of each output, a block at a time, since a language model's head has tens of thousands."""
    blocks = (weights[:, at : at + OUTPUTS_AT_ONCE] for at in range(0, weights.shape[1], OUTPUTS_AT_ONCE))
    return np.concatenate([np.square(patches @ each.swapaxes(1, 2)).sum(1) for each in blocks], axis=1)


def _patches(layer: Layer, run: LayerwiseRun, samples: int) -> Array:
    """The stored inputs, less their zero points, under randomly picked windows."""
    kernel, maps = layer.kernel, (run.steps(layer.kernel.x, sample) for sample in range(samples))
    flat = patches_of(maps, samples, kernel.window, layer.y.view.shape[:3], kernel.x.view.shape[3])
    return flat.reshape(1, len(flat), -1) if kernel.kind == Kind.CONV else flat.transpose(2, 0, 1).copy()
