"""A network's layers as ONNX nodes."""

from collections.abc import Mapping

import onnx_ir as ir

from npumake.frontends.darknet import network as n
from npumake.frontends.darknet.weights import Weights
from npumake.frontends.writer import GraphWriter
from npumake.numerics import Array

OPSET = 18
"""The first with Mish."""
_PLAIN_ACTIVATIONS = {"relu": "Relu", "logistic": "Sigmoid", "tanh": "Tanh", "elu": "Elu", "mish": "Mish"}


class NetworkWriter(GraphWriter):
    def __init__(self, network: n.DarknetNetwork) -> None:
        self.input = ir.val(n.INPUT, ir.DataType.FLOAT, [network.batch, *network.input.size])
        super().__init__("darknet", [self.input], OPSET)


def lower(writer: NetworkWriter, network: n.DarknetNetwork, weights: Weights) -> list[ir.Value]:
    """Write the network's layers as ONNX nodes, each result under its layer's name, and return the outputs."""
    results = {network.input: writer.input}
    for layer in network.layers:
        writer.scope = layer.name
        x = _operation(writer, layer, [results[each] for each in layer.inputs], weights.get(layer, {}))
        results[layer] = _activation(writer, x, layer.activation)
        results[layer].name, results[layer].dtype = layer.name, ir.DataType.FLOAT
    return [results[layer] for layer in network.outputs]


def _operation(
    writer: NetworkWriter, layer: n.DarknetLayer, xs: list[ir.Value], arrays: Mapping[str, Array]
) -> ir.Value:
    add, x, channels = writer.add, xs[0], [each.size.channels for each in layer.inputs]
    match layer.operation:
        case n.Convolution(filters, groups, stride, dilation, padding, normalized):
            window = {
                "kernel_shape": filters[2:],
                "strides": stride,
                "dilations": [dilation] * 2,
                "pads": [padding] * 4,
            }
            if not normalized:
                return add("Conv", x, arrays["filters"], arrays["bias"], group=groups, **window)
            x = add("Conv", x, arrays["filters"], group=groups, **window)
            statistics = (arrays[role] for role in ("scale", "bias", "mean", "variance"))
            return add("BatchNormalization", x, *statistics, epsilon=n.EPSILON)
        case n.MaxPool(size, stride, padding):
            pads = [padding // 2] * 2 + [padding - padding // 2] * 2
            return add("MaxPool", x, kernel_shape=[size] * 2, strides=stride, pads=pads)
        case n.Route(groups, group):
            if groups > 1:
                shares = zip(xs, (count // groups for count in channels), strict=True)
                xs = [writer.slice(each, 1, share * group, share * (group + 1)) for each, share in shares]
            return add("Concat", *xs, axis=1) if len(xs) > 1 else add("Identity", xs[0])
        case n.Shortcut():
            for other, count in zip(xs[1:], channels[1:], strict=True):
                if count > channels[0]:
                    other = writer.slice(other, 1, 0, channels[0])
                elif count < channels[0]:
                    other = add("Pad", other, [0, 0, 0, 0, 0, channels[0] - count, 0, 0])
                x = add("Add", x, other)
            return x
        case n.Product():
            return add("Mul", *xs)
        case n.Upsample(factor, scale):
            nearest = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
            x = add("Resize", x, None, [1.0, 1.0, factor, factor], **nearest)
            return x if scale == 1 else add("Mul", x, scale)
        case n.GlobalAverage():
            return add("GlobalAveragePool", x)
        case n.Softmax():
            return add("Softmax", x, axis=1)
        case n.Yolo() | None:
            return add("Identity", x)


def _activation(writer: NetworkWriter, x: ir.Value, name: str) -> ir.Value:
    match name:
        case "linear":
            return x
        case "leaky":
            return writer.add("LeakyRelu", x, alpha=n.LEAKY_SLOPE)
        case "relu6":
            return writer.add("Clip", x, 0.0, 6.0)
        case "swish":
            return writer.add("Mul", x, writer.add("Sigmoid", x))
    return writer.add(_PLAIN_ACTIVATIONS[name], x)
