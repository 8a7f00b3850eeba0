"""Random graphs of the operators that the NPU takes: odd sizes, broadcasts, shared tensors and inner outputs."""

import math

import numpy as np
import onnx
import onnxruntime as ort

from harness import onnxruntime_of
from nets import Net

MOST_ELEMENTS = 3000
CURVES = "Abs Atan Celu Cos Elu Erf Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Selu Sigmoid Sin"
CURVES += " Softplus Softsign Swish Tanh"
REDUCTIONS = "ReduceL1 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"


class Grower:
    """Each `_add_…` method puts nodes on a tensor. What onnxruntime refuses is taken back."""

    window_ranks = (3, 4)

    def __init__(self, seed, wide_ranges=False, opset=24):
        self.wide_ranges = wide_ranges
        self.net = Net(opset=opset, seed=seed)
        self.random, self.shapes, self.feeds = self.net.random, {}, {}

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def some(self, low, high, count=None):
        return np.asarray(self.random.integers(low, high, count, endpoint=True)).tolist()

    def input_shape(self):
        return [self.pick([1, 1, 1, 2]), *self.some(1, 11, self.pick([1, 2, 3, 3, 3, 3]))]

    def grow(self):
        for number in range(self.some(1, 2)):
            shape = self.input_shape()
            self.shapes[self.net.input(f"x{number}", shape)] = shape
            self.feeds[f"x{number}"] = self.random.normal(size=shape).astype(np.float32)
        steps, made = [getattr(self, name) for name in dir(self) if name.startswith("_add_")], []
        steps += [self._wide_function] * (6 if self.wide_ranges else 0)
        wanted = self.some(2, 9)
        while len(made) < wanted:
            x = self.pick(list(self.shapes)[-2:] if self.random.random() < 0.8 else list(self.shapes))
            made += self._tried(self.pick(steps), x)
        read = {name for node in self.net.nodes for name in node.input}
        outputs = [name for name in made if name not in read or self.random.random() < 0.15]
        if self.wide_ranges:  # So that the NPU has work, however much stays in float.
            last = self.shapes[made[-1]][-1:]
            outputs.append(self.net.MatMul(made[-1], self.net.weights(3, *last).T) if last else self.net.Neg(made[-1]))
        return self.net.model(*outputs)

    def _tried(self, step, x):
        net, shape = self.net, self.shapes[x]
        sizes = len(net.nodes), len(net.initializers)
        y = step(x, shape) if shape else None
        value = self._value(y) if y else None
        # A result that hardly varies, or is huge, says nothing about quantization.
        if value is not None and 0 < value.size <= MOST_ELEMENTS and 0.05 < np.abs(value).max() < 200:
            self.shapes[y] = list(value.shape)
            return [y]
        del net.nodes[sizes[0] :], net.initializers[sizes[1] :]
        return []

    def _value(self, name):
        try:
            model = self.net.model(name)
            inferred = [d.dim_value for d in model.graph.output[0].type.tensor_type.shape.dim]
            value = onnxruntime_of(model.SerializeToString())(self.feeds)[name]
        except (onnx.shape_inference.InferenceError, *REFUSALS):
            return None
        return value if list(value.shape) == inferred else None

    def _partner(self, shape):
        """A tensor, or a constant, that broadcasts with `shape`."""

        def fits(other):
            return all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False))

        if self.random.random() < 0.6:
            return self.pick([name for name, other in self.shapes.items() if fits(other)])
        sizes = [self.pick([1, size]) for size in shape[self.some(0, len(shape)) :]]
        return np.asarray(self.random.normal(size=sizes))

    def _window(self, shape):
        rank = len(shape) - 2
        kernel = self.some(1, 4, rank)
        pads = [self.some(0, size - 1) for size in kernel * 2]
        return {"kernel_shape": kernel, "strides": self.some(1, 3, rank), "pads": pads}

    def _add_convolution(self, x, shape):
        if len(shape) not in self.window_ranks:
            return None
        window, channels = self._window(shape), shape[1]
        group = self.pick([1, 1, channels, *(n for n in (2, 3) if channels % n == 0)])
        outputs, window["dilations"] = self.some(1, 9 if group == 1 else 3), self.some(1, 2, len(shape) - 2)
        bias = self.random.normal(size=outputs * group) / 4
        if self.random.random() < 0.7:
            weights = self.net.weights(outputs * group, channels // group, *window["kernel_shape"])
            return self.net.Conv(x, weights, bias, group=group, **window)
        weights = self.net.weights(channels, outputs, *window["kernel_shape"])
        extra = [self.some(0, stride - 1) for stride in window["strides"]]
        return self.net.ConvTranspose(x, weights, bias, group=group, output_padding=extra, **window)

    _add_another_convolution = _add_convolution

    def _add_pool(self, x, shape):
        if len(shape) not in self.window_ranks:
            return None
        op = self.pick(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"])
        options = {} if op.startswith("Global") else self._window(shape) | {"ceil_mode": self.some(0, 1)}
        if any(size > have for size, have in zip(options.get("kernel_shape", ()), shape[2:], strict=False)):
            return None
        return getattr(self.net, op)(
            x, **options, **{"count_include_pad": self.some(0, 1)} if op == "AveragePool" else {}
        )

    def _add_curve(self, x, shape):
        return getattr(self.net, self.pick(CURVES.split()))(x)

    def _add_guarded_curve(self, x, shape):
        net, positive = self.net, self.net.Add(self.net.Abs(x), 0.5)
        op = self.pick(["Exp", "Log", "Reciprocal", "Sqrt", "Pow", "Div", "Clip", "PRelu"])
        return {
            "Exp": lambda: net.Exp(net.Neg(positive)),
            "Pow": lambda: net.Pow(positive, self.pick([2.0, 0.5, -1.0])),
            "Div": lambda: net.Div(self._partner(shape), positive),
            "Clip": lambda: net.Clip(x, -0.5, 6.0),
            "PRelu": lambda: net.PRelu(x, self.random.normal(size=[shape[-1]])),
        }.get(op, lambda: getattr(net, op)(positive))()

    def _wide_function(self, x, shape):
        """A function with a singularity at 0, of an argument that comes close to it."""
        net, guard = self.net, self.pick([1e-4, 1e-2])
        positive = self.pick(
            [
                lambda: net.Add(net.Abs(x), guard),
                lambda: net.Add(net.Mul(x, x), guard),
                lambda: net.Add(net.Softmax(x, axis=-1), guard),
                lambda: net.Add(net.ReduceSumSquare(x, [-1]), guard),
            ]
        )()
        return self.pick(
            [
                lambda: net.Log(positive),
                lambda: net.Sqrt(positive),
                lambda: net.Pow(positive, self.pick([0.3, -0.5])),
                lambda: net.Mul(net.Reciprocal(positive), 10 * guard),
                lambda: net.Div(x, net.Sqrt(positive)),
            ]
        )()

    def _add_arithmetic(self, x, shape):
        operands = [x, self._partner(shape)][:: self.pick([1, -1])]
        return getattr(self.net, self.pick(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean"]))(*operands)

    _add_more_arithmetic = _add_arithmetic

    def _add_product(self, x, shape):
        net, columns, form = self.net, self.some(1, 9), self.some(0, 3)
        if form == 0 or len(shape) < 2:
            return net.MatMul(x, net.weights(columns, shape[-1]).T)
        if form == 1:
            return net.MatMul(net.weights(columns, shape[-2]), x)
        if form == 2 and len(shape) == 2:
            flips = {"transA": self.some(0, 1), "transB": self.some(0, 1)}
            weights = net.weights(columns, shape[1 - flips["transA"]])
            given = weights if flips["transB"] else weights.T
            return net.Gemm(x, given, net.weights(columns), alpha=0.5, beta=2.0, **flips)
        other = self.pick([name for name, each in self.shapes.items() if each[-1:] == shape[-1:] and len(each) > 1])
        rank = len(self.shapes[other])
        return net.MatMul(x, net.Transpose(other, perm=[*range(rank - 2), rank - 1, rank - 2]))

    def _add_normalization(self, x, shape):
        net, op = self.net, self.pick(["Softmax", "LayerNormalization", "RMSNormalization", "BatchNormalization"])
        axis = self.some(0, len(shape) - 1)
        if op == "Softmax":
            return net.Softmax(x, axis=axis)
        if op == "BatchNormalization":
            return len(shape) > 1 and net.BatchNormalization(x, *self.random.uniform(0.5, 1.5, (4, shape[1])))
        scale, bias = self.random.uniform(0.5, 1.5, (2, *shape[axis:]))
        given = [scale, bias] if op == "LayerNormalization" else [scale]
        return math.prod(shape[axis:]) > 3 and getattr(net, op)(x, *given, axis=axis, epsilon=0.01)

    def _add_reduction(self, x, shape):
        axes = self.random.permutation(len(shape))[: self.some(1, 2)]
        return getattr(self.net, self.pick(REDUCTIONS.split()))(x, axes, keepdims=self.some(0, 1))

    def _add_reshape(self, x, shape):
        net, size = self.net, math.prod(shape)
        first = self.pick([n for n in range(1, size + 1) if size % n == 0])
        second = self.pick([n for n in range(1, size // first + 1) if size // first % n == 0])
        return self.pick(
            [
                lambda: net.Reshape(x, self.pick([[first, -1], [1, first, second, -1], [first, second, -1]])),
                lambda: net.Flatten(x, axis=self.some(0, len(shape))),
                lambda: net.Transpose(x, perm=self.random.permutation(len(shape)).tolist()),
                lambda: net.Unsqueeze(x, [self.some(0, len(shape))]),
                lambda: 1 in shape and net.Squeeze(x, [shape.index(1)]),
                lambda: net.Expand(x, [self.some(1, 3) if size == 1 else size for size in shape]),
                lambda: net.Tile(x, self.some(1, 2, len(shape))),
            ]
        )()

    def _add_shuffle(self, x, shape):
        if len(shape) != 4:
            return None
        net, (batch, channels, height, width) = self.net, shape
        if height % 2 == width % 2 == 0:
            return net.SpaceToDepth(x, blocksize=2)
        if channels % 4 == 0:
            return net.DepthToSpace(x, blocksize=2, mode=self.pick(["DCR", "CRD"]))
        split = net.Reshape(net.Concat(x, net.Relu(x), axis=1), [batch, 2, channels, height, width])
        return net.Reshape(net.Transpose(split, perm=[0, 2, 1, 3, 4]), [batch, -1, height, width])

    def _add_slice(self, x, shape):
        net, axis = self.net, self.some(0, len(shape) - 1)
        size = shape[axis]
        return self.pick(
            [
                lambda: net.Slice(
                    x, *([n] for n in self.some(-size - 1, size + 1, 2)), [axis], [self.pick([1, 2, -1, -3])]
                ),
                lambda: size > 1 and self.pick(net.Split(x, [1, size - 1], axis=axis, outputs=2)),
                lambda: net.Gather(x, self.some(-size, size - 1, self.pick([None, 1, 5])), axis=axis),
            ]
        )()

    def _add_concat(self, x, shape):
        axis = self.some(0, len(shape) - 1)
        rest = shape[:axis] + shape[axis + 1 :]
        others = [n for n, s in self.shapes.items() if len(s) == len(shape) and s[:axis] + s[axis + 1 :] == rest]
        others.append(self.random.normal(size=shape))
        return self.net.Concat(x, *(self.pick(others) for _ in range(self.some(1, 2))), axis=axis)

    def _add_pad(self, x, shape):
        mode = self.pick(["constant", "constant", "reflect", "edge"])
        lowest = -1 if mode == "constant" else 0
        pads = [self.some(lowest, min(size - 1, 2)) if size > 2 else 0 for size in shape * 2]
        return self.net.Pad(x, pads, self.pick([0.0, 1.5]), mode=mode)

    def _add_resize(self, x, shape):
        if len(shape) != 4:
            return None
        options = {
            "mode": self.pick(["nearest", "linear", "cubic"]),
            "coordinate_transformation_mode": self.pick(["half_pixel", "asymmetric", "align_corners"]),
        }
        if self.random.random() < 0.5:
            return self.net.Resize(x, "", [1, 1, *(self.pick([0.5, 1.0, 2.0, 1.5]) for _ in range(2))], **options)
        return self.net.Resize(x, "", "", shape[:2] + self.some(2, 12, 2), **options)


_STATE = ort.capi.onnxruntime_pybind11_state
REFUSALS = (_STATE.Fail, _STATE.InvalidArgument, _STATE.InvalidGraph, _STATE.NotImplemented, _STATE.RuntimeException)


def random_graph(seed, wide_ranges=False):
    return Grower(seed, wide_ranges).grow()
