"""Runs a network's layers in NumPy, sharing nothing with their ONNX form. Every import is checked against this."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from npumake.frontends.darknet import network as n
from npumake.frontends.darknet.weights import Weights
from npumake.numerics import Array

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "leaky": lambda x: np.maximum(x, n.LEAKY_SLOPE * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
}


def run_directly(network: n.DarknetNetwork, weights: Weights, feeds: Mapping[str, Array]) -> dict[str, Array]:
    results = {network.input: feeds[n.INPUT]}
    last_reader = {each: layer for layer in network.layers for each in layer.inputs if each not in network.outputs}
    with np.errstate(over="ignore", invalid="ignore"):
        for layer in network.layers:
            x = _operation(layer, [results[each] for each in layer.inputs], weights.get(layer, {}))
            results[layer] = _ACTIVATIONS[layer.activation](x)
            results = {each: array for each, array in results.items() if last_reader.get(each) is not layer}
    return {layer.name: results[layer] for layer in network.outputs}


def _operation(layer: n.DarknetLayer, xs: list[Array], arrays: Mapping[str, Array]) -> Array:
    x = xs[0]
    match layer.operation:
        case n.Convolution():
            x = _convolved(x, layer.operation, arrays["filters"], layer.size)
            each = {role: array[:, None, None] for role, array in arrays.items() if role != "filters"}
            if layer.operation.normalized:
                x = (x - each["mean"]) / np.sqrt(each["variance"] + n.EPSILON) * each["scale"]
            x = x + each["bias"]
        case n.MaxPool(window, stride, padding):
            padded = np.pad(x, [(0, 0)] * 2 + [(padding // 2, padding)] * 2, constant_values=-np.inf)
            x = np.full((len(x), *layer.size), -np.inf, x.dtype)
            for _, _, seen in _taps(padded, window, stride, 1, layer.size):
                np.maximum(x, seen, out=x)
        case n.Route(groups, group):
            x = np.concatenate([np.split(each, groups, axis=1)[group] for each in xs], axis=1)
        case n.Shortcut():
            x = x.copy()
            for other in xs[1:]:
                x[:, : other.shape[1]] += other[:, : x.shape[1]]
        case n.Product():
            x = x * xs[1]
        case n.Upsample(factor, scale):
            x = x.repeat(factor, axis=2).repeat(factor, axis=3) * scale
        case n.GlobalAverage():
            x = x.mean((2, 3), keepdims=True)
        case n.Softmax():
            x = np.exp(x - x.max(1, keepdims=True))
            x = x / x.sum(1, keepdims=True)
    return x


def _convolved(x: Array, convolution: n.Convolution, filters: Array, size: n.Size) -> Array:
    groups, (outputs, inputs, window, _) = convolution.groups, convolution.filters
    padded = np.pad(x, [(0, 0)] * 2 + [(convolution.padding,) * 2] * 2)
    total = np.zeros((len(x), groups, outputs // groups, size.height * size.width), x.dtype)
    for row, column, seen in _taps(padded, window, convolution.stride, convolution.dilation, size):
        tap = np.ascontiguousarray(filters[:, :, row, column]).reshape(groups, -1, inputs)
        total += tap @ seen.reshape(len(x), groups, inputs, -1)
    return total.reshape(len(x), *size)


def _taps(x: Array, window: int, stride: n.Pair, dilation: int, size: n.Size) -> Iterator[tuple[int, int, Array]]:
    """For each place in the window, what it sees from every output position."""
    for row, column in np.ndindex(window, window):
        seen = x[:, :, row * dilation :: stride[0], column * dilation :: stride[1]]
        yield row, column, seen[:, :, : size.height, : size.width]
