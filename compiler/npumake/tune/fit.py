"""High effort: fits each layer's integer weights and bias to what it will really read.

Two copies of the network advance side by side: the quantized one, and one with 16 bits throughout that stands for
the float model. Each layer is rounded to give the second's result from the first's input, so that it also makes up
for some of the earlier layers' errors.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.numerics import Array
from npumake.qir.layers import Kind, Layer
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantizer
from npumake.quantize.weights import Rounded, in_steps, limits
from npumake.tune.hessian import round_jointly
from npumake.tune.layerwise import Run

MOST_ROWS = 1 << 15
MOST_ELEMENTS = 1 << 25
"""Of the input patches that one layer is fitted to."""
DEEPEST = 6144
"""A longer sum keeps its plain rounding, since its Hessian would take gigabytes. Its bias is still measured."""


def fit_weights(
    quantizer: Quantizer, plan: Plan, inputs: Sequence[Mapping[str, Array]], threads: int
) -> tuple[Rounded, ...]:
    actual = Run(quantizer, plan, inputs, threads)
    exact = Run(quantizer, quantizer.planner.plan(quantizer.mixer.most), inputs, threads)
    fitted = []
    with threadpool_limits(1):  # BLAS on one thread gives the same bits whatever the count of cores.
        for layer in quantizer.network.layers:
            rounded = None if layer.kernel.weights is None else plan.rounded(layer)
            if rounded and layer.kernel.filters:
                rounded = _fitted(layer, rounded, plan, *_patches(layer, (actual, exact), len(inputs)))
            fitted += [rounded] if rounded else []
            actual.step(layer, rounded)
            exact.step(layer)
            for run in (actual, exact):
                run.release(layer)
    return tuple(fitted)


def _fitted(layer: Layer, plain: Rounded, plan: Plan, seen: Array, meant: Array) -> Rounded:
    """`seen` and `meant` are [group, row, term]. A convolution is one group, and each depthwise channel is one."""
    kernel, shape = layer.kernel, plain.integers.shape
    plain = replace(plain, scale=plain.scale * (WIDER if plan.precision.weight_bits[layer] == 4 else 1))
    steps = np.moveaxis(in_steps(kernel, plan.source(kernel.x).scale, plain.scale), 0, 1)
    weights = steps.reshape(len(seen), -1, seen.shape[2])
    if OWN:
        meant[...] = seen
    means = [each.mean(1, keepdims=True, dtype=np.float64) for each in (seen, meant)]
    seen -= means[0].astype(np.float32)
    meant -= means[1].astype(np.float32)
    wanted = meant @ weights.swapaxes(1, 2)
    integers = plain.integers.reshape(weights.shape).astype(np.float32)
    if seen.shape[2] <= DEEPEST:
        shortfall = wanted - seen @ weights.swapaxes(1, 2)
        integers = round_jointly(weights, seen, shortfall, limits(plan.precision.weight_bits[layer]))
    got = seen @ integers.swapaxes(1, 2)
    gain = np.sqrt((np.square(wanted).sum(1) + len(got[0])) / (np.square(got).sum(1) + len(got[0]))).clip(0.8, 1.25)
    drift = (gain * (integers * means[0]).sum(2) - (weights * means[1]).sum(2)).reshape(-1) * plain.scale
    return Rounded(integers.reshape(shape).astype(plain.integers.dtype), plain.scale * gain.reshape(-1), drift)


OWN = False
WIDER = 1
BLUR = 0
SIZE = 3


def _patches(layer: Layer, runs: Sequence[Run], samples: int) -> Iterator[Array]:
    """For each run, the inputs under the same randomly picked windows, in the first run's steps."""
    kernel, window = layer.kernel, layer.kernel.window
    grid, (_, height, width, channels) = layer.y.view.shape[:3], kernel.x.view.shape
    taps, pixels = window.kernel[0] * window.kernel[1], int(np.prod(grid))
    count = min(max(min(MOST_ROWS, MOST_ELEMENTS // (taps * channels)) // samples, 1), pixels)
    random = np.random.default_rng(0)
    picks = [np.unravel_index(np.sort(random.choice(pixels, count, replace=False)), grid) for _ in range(samples)]
    for run in runs:
        unit = (run.plan.source(kernel.x).scale / runs[0].plan.source(kernel.x).scale).astype(np.float32)
        found = np.empty((samples, count, *window.kernel, channels), np.float32)
        for sample, (batch, *corner) in enumerate(picks):
            rows, columns = (
                corner[a][:, None] * window.stride[a] + np.arange(window.kernel[a]) * window.dilation[a] - window.pad[a]
                for a in (0, 1)
            )
            inside = ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None]
            index = batch[:, None, None], rows.clip(0, height - 1)[:, :, None], columns.clip(0, width - 1)[:, None]
            steps = run.steps(kernel.x, sample)
            if BLUR:
                from scipy.ndimage import uniform_filter

                steps = steps * (1 - BLUR) + BLUR * uniform_filter(steps, (1, SIZE, SIZE, 1), mode="nearest")
            found[sample] = steps[index] * unit * inside[..., None]
        flat = found.reshape(samples * count, taps, channels)
        yield flat.reshape(1, len(flat), -1) if kernel.kind == Kind.CONV else flat.transpose(2, 0, 1).copy()
