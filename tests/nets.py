"""Builds small ONNX models, and their samples."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """`net.Conv(x, weights, pads=[1] * 4)` adds a node and gives its output's name. Arrays become initializers."""

    def __init__(self, opset=18, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype=np.float32):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value, name=None):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, name or f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape):
        """Scaled so that a layer keeps its input's magnitude."""
        return self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)

        def add(*inputs, out=None, name=None, outputs=1, domain=None, **attributes):
            name = f"{op}_{len(self.nodes)}" if name is None else name
            names = [out or f"t{len(self.nodes)}"] + [f"t{len(self.nodes)}_{i}" for i in range(1, outputs)]
            given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            self.nodes.append(helper.make_node(op, given, names, name, domain=domain, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def conv(self, x, inputs, outputs, size=3, **attributes):
        weights = self.weights(outputs, inputs // attributes.get("group", 1), size, size)
        bias = self.random.normal(size=outputs) / 4
        return self.Conv(x, weights, bias, **{"pads": [size // 2] * 4, **attributes})

    def body(self, inputs, make):
        """A subgraph. `inputs` are names with their types and shapes, and `make` gives its outputs' names and types."""
        first = len(self.nodes)
        outputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in make()]
        nodes = self.nodes[first:]
        del self.nodes[first:]
        return helper.make_graph(nodes, "body", [helper.make_tensor_value_info(*each) for each in inputs], outputs)

    def model(self, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ports, self.initializers)
        opsets = [helper.make_opsetid(d, 1) for d in sorted({node.domain for node in self.nodes} - {""})]
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset), *opsets])
        return onnx.shape_inference.infer_shapes(model)


def small_cnn(seed=0, size=16):
    """From "image" [1, 3, size, size] to "logits" [1, 10], all on the NPU."""
    net = Net(seed=seed)
    x = net.Relu(net.conv(net.input("image", [1, 3, size, size]), 3, 8))
    x = net.Relu(net.Add(net.conv(x, 8, 8), x))
    x = net.Relu(net.conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 16, strides=[2, 2]))
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.Gemm(x, net.weights(10, 16), net.weights(10), transB=1, out="logits"))


def with_cpu_middles():
    """Two residual blocks, each with an operator in its middle that only the CPU has."""
    net = Net()
    x = net.conv(net.input("x", [1, 4, 16, 16]), 4, 16)
    for _ in range(2):
        x = net.Add(x, net.conv(net.Sinh(net.Mul(net.conv(x, 16, 16), 0.25)), 16, 16))
    return net.model(net.conv(x, 16, 16))


def write_samples(folder, count=12, shape=(1, 3, 16, 16), seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(np.random.default_rng(seed).normal(size=(count, *shape))):
        np.save(folder / f"{number:03}.npy", sample.astype(np.float32))
    return folder


def attention(net, x, tokens, width, heads, masked=lambda scores: scores):
    """On x of [1, tokens, width]. Gives the result and the probabilities."""

    def split(order):
        projected = net.Add(net.MatMul(x, net.weights(width, width)), net.weights(width) / 4)
        return net.Transpose(net.Reshape(projected, [1, tokens, heads, -1]), perm=order)

    scores = net.Div(net.MatMul(split([0, 2, 1, 3]), split([0, 2, 3, 1])), np.sqrt(width / heads))
    probabilities = net.Softmax(masked(scores), axis=-1)
    mixed = net.Transpose(net.MatMul(probabilities, split([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return net.MatMul(net.Reshape(mixed, [1, tokens, width]), net.weights(width, width)), probabilities


def small_transformer(seed=0, tokens=10, width=16):
    """One pre-norm block, from "x" to "y", both [1, tokens, width]."""
    net = Net(opset=20, seed=seed)

    def normalized(x):
        return net.LayerNormalization(x, *net.random.uniform(0.5, 1.5, (2, width)))

    x = net.input("x", [1, tokens, width])
    x = net.Add(x, attention(net, normalized(x), tokens, width, 2)[0])
    hidden = net.Gelu(net.MatMul(normalized(x), net.weights(2 * width, width).T))
    return net.model(net.Add(x, net.MatMul(hidden, net.weights(width, 2 * width).T), out="y"))
