"""High effort: fits each weighted node's integers and bias to what it will really read.

The quantized graph advances one node at a time. Each bias is set so that the node's channels have the float model's
means, which also takes away what the rounding of earlier activations has shifted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.data.parallel import ordered_map
from npumake.graph.model import Node
from npumake.graph.session import Session
from npumake.lowering.windows import window_of
from npumake.numerics import Array, Window
from npumake.quantize.per_tensor.filters import filters_of, largest_pairs, stored_weights
from npumake.quantize.per_tensor.simulate import Simulation, Stepper, with_constants
from npumake.quantize.per_tensor.writing import Design
from npumake.quantize.weights import Rounded, limits
from npumake.tune.hessian import DEEPEST, round_jointly
from npumake.tune.patches import patches_of


def fit_design(design: Design, inputs: Sequence[Mapping[str, Array]], threads: int) -> Design:
    body, fitted = design.written(), dict[str, Rounded]()
    floats = {node.name: node for node in design.model.weights}
    means, run = _float_means(design, inputs, threads), Stepper(Simulation(body), inputs, threads)
    with threadpool_limits(1):  # BLAS on one thread gives the same bits whatever the count of cores.
        for node in body.graph.nodes:
            if node.name not in floats or body.bits(node) is None or node.name in design.model.body.given_steps:
                run.step(node, run.exact(node))
                continue
            weights, source = body.weights[node.inputs[1].name], floats[node.name]
            filters, bias = design.scaled_filters(source)
            scale = np.broadcast_to(weights.scale, len(bias))
            steps = filters / scale.reshape(*filters.shape[:2], 1, 1)
            plain = np.rint(filters_of(node) / scale.reshape(*filters.shape[:2], 1, 1))
            maps, step = [each[node.inputs[0].name] for each in run.tensors], body.grids[node.inputs[0].name].scale
            integers = _jointly_rounded(node, steps, plain, maps, step, design)
            rounded = Rounded(integers.astype(np.int8), scale, np.zeros(len(bias)))
            session = with_constants(body.graph, node, stored_weights(node, rounded, False).reals(), bias)
            results = [each[node.output.name] for each in ordered_map(session.run, run.tensors, threads)]
            drift = np.mean([_channel_means(each) for each in results], axis=0) - means[node.name]
            fitted[node.name] = replace(rounded, drift=drift)
            shift = drift.astype(np.float32).reshape(-1, *[1] * (len(node.output.shape) - 2))
            run.step(node, [{node.output.name: each - shift} for each in results])
    return replace(design, fitted=fitted)


def _float_means(design: Design, inputs: Sequence[Mapping[str, Array]], threads: int) -> dict[str, Array]:
    """By weighted node: the mean of each channel of its result in the float model, times the channel's factor."""
    weights = design.model.weights
    if not weights:
        return {}
    session = Session(design.model.body.graph.exposing([node.output for node in weights]))
    means = list(ordered_map(lambda each: [*map(_channel_means, session.run(each).values())], inputs, threads))
    return {
        node.name: np.mean([each[number] for each in means], axis=0) * design.scaling.factors[noise.writes.ravel()]
        for number, (node, noise) in enumerate(weights.items())
    }


def _channel_means(maps: Array) -> Array:
    return np.asarray(maps.mean((0, *range(2, maps.ndim)), np.float64))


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
