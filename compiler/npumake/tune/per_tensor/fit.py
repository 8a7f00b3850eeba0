"""High effort: fits each weighted node's integers and bias to what it will really read.

The quantized graph advances one node at a time. Each bias takes away the mean error of its node's own weights, and of
the rounding since the weighted nodes before it. Matching the float model's means instead can run away in a deep network
of ReLUs.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.data.parallel import ordered_map
from npumake.graph.model import Node
from npumake.lowering.windows import window_of
from npumake.numerics import Array, Window
from npumake.quantize.per_tensor.filters import as_given, filters_of, largest_pairs, stored_weights
from npumake.quantize.per_tensor.simulate import Simulation, Stepper, with_constants
from npumake.quantize.per_tensor.writing import Design
from npumake.quantize.weights import Rounded, limits
from npumake.tune.hessian import DEEPEST, round_jointly
from npumake.tune.patches import patches_of


def fit_design(design: Design, inputs: Sequence[Mapping[str, Array]], threads: int) -> Design:
    body, fitted = design.written(), dict[str, Rounded]()
    floats = {node.name: node for node in design.model.weights if node.name not in design.model.body.given_steps}
    # The second run takes each weighted node's result from the first, and rounds nothing.
    run, unrounded = (Stepper(Simulation(each), inputs, threads) for each in (body, replace(body, grids={})))

    def results(node: Node, weights: Array, bias: Array, stepper: Stepper) -> Iterator[Array]:
        session = with_constants(body.graph, node, weights, bias)
        return (each[node.output.name] for each in ordered_map(session.run, stepper.tensors, threads))

    with threadpool_limits(1):  # BLAS on one thread gives the same bits whatever the count of cores.
        for node in body.graph.nodes:
            if node.name not in floats or body.bits(node) is None:
                run.step(node, run.exact(node))
                unrounded.step(node, unrounded.exact(node))
                continue
            filters, bias = design.scaled_filters(floats[node.name])
            scale = np.broadcast_to(body.weights[node.inputs[1].name].scale, len(bias))
            steps, plain = (each / scale.reshape(*filters.shape[:2], 1, 1) for each in (filters, filters_of(node)))
            maps, step = [each[node.inputs[0].name] for each in run.tensors], body.grids[node.inputs[0].name].scale
            integers = _jointly_rounded(node, steps, np.rint(plain), maps, step, design).astype(np.int8)
            rounded = Rounded(integers, scale, np.zeros(len(bias)))
            stored = stored_weights(node, rounded, design.model.shares_scale(floats[node.name]))
            made = [*results(node, stored.reals(), bias, run)]
            drift = _channel_means(made) - _channel_means(results(node, as_given(node, filters), bias, unrounded))
            fitted[node.name] = replace(rounded, drift=drift)
            for each in made:
                each -= drift.astype(np.float32).reshape(-1, *[1] * (each.ndim - 2))
            for stepper in (run, unrounded):
                stepper.step(node, [{node.output.name: each} for each in made])
    return replace(design, fitted=fitted)


def _channel_means(samples: Iterable[Array]) -> Array:
    return np.asarray(np.mean([each.mean((0, *range(2, each.ndim)), np.float64) for each in samples], axis=0))


def _jointly_rounded(
    node: Node, steps: Array, plain: Array, maps: Sequence[Array], step: float, design: Design
) -> Array:
    """The integers for weights of so many `steps`, which read `maps` on a grid of this `step`.

    An output channel whose own would break the chip's rules keeps the `plain` ones.
    """
    groups, outputs, taps, inputs = steps.shape
    if node.op == "ConvTranspose" or taps * inputs > DEEPEST:
        return plain
    window = window_of(node) if node.op == "Conv" else Window()
    batch, _, *sizes = _as_map(node.output.shape)
    turned = (each.reshape(_as_map(each.shape)).transpose(0, 2, 3, 1) for each in maps)
    patches = patches_of(turned, len(maps), window, (batch, *sizes), groups * inputs).reshape(-1, taps, groups, inputs)
    rows = np.moveaxis(patches, 2, 0).reshape(groups, len(patches), -1)
    rows -= rows.mean(1, keepdims=True)
    rows /= step
    flat = steps.reshape(groups, outputs, -1).astype(np.float32)
    integers = round_jointly(flat, rows, window.kernel, limits(design.weight_bits[node.name])).reshape(steps.shape)
    if (most := design.model.rules.largest_weight_pair) is None:
        return integers
    return np.where((largest_pairs(node, integers) > most).reshape(groups, outputs, 1, 1), plain, integers)


def _as_map(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape as batch, channels, height and width."""
    return (*shape[:2], *(1, 1, *shape[2:])[-2:])
