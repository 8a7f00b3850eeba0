"""Channels-last graphs lose their transposes and keep their meaning. Needs no TensorFlow."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import onnxruntime_of
from npumake.frontends.tf_onnx.naming import settle_names
from npumake.graph.passes.constants import fold_constants
from npumake.graph.passes.convert import freeze, thaw
from npumake.graph.passes.layout import move_channels
from npumake.graph.passes.shapes import infer_shapes
from npumake.graph.storage import split_weights

SHAPE = (1, 4, 4, 4)  # Equal sizes let a wrong axis run, and show in the values.


class Net:
    """Names its nodes as tf2onnx does, by a counter that starts anywhere."""

    def __init__(self, start=0):
        self.nodes, self.weights, self.count, self.random = [], [], start, np.random.default_rng(0)

    def __call__(self, op, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.count += 1
        results = [f"{op}__{self.count}:{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, f"{op}__{self.count}", **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, value):
        self.count += 1
        array = np.asarray(value)
        array = array.astype("f") if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"const__{self.count}"))
        return self.weights[-1].name

    def conv(self, x):
        weights = self.random.normal(0, 0.5, (4, 4, 1, 1))
        return self("Transpose", self("Conv", self("Transpose", x, perm=[0, 3, 1, 2]), weights), perm=[0, 2, 3, 1])

    def model(self, *outputs):
        ends = [helper.make_node("Identity", [x], [f"y{number}"], f"y{number}") for number, x in enumerate(outputs)]
        ports = [helper.make_tensor_value_info(node.name, onnx.TensorProto.FLOAT, None) for node in ends]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, SHAPE)
        graph = helper.make_graph(self.nodes + ends, "net", [x], ports, self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def rounded(n, x):
    return n("DequantizeLinear", n("QuantizeLinear", x, 0.25, np.int8(3)), 0.25, np.int8(3))


FREE = {
    "activation": lambda n, x: n("Clip", n("Tanh", x), -0.5, 0.6),
    "bias": lambda n, x: n("Add", n.random.normal(size=4), x),
    "integer bias": lambda n, x: n("Add", x, n("DequantizeLinear", np.int8([1, -2, 3, 4]), 0.25)),
    "plane": lambda n, x: n("Mul", x, n.random.normal(size=(4, 4, 1))),
    "slopes": lambda n, x: n("PRelu", x, n.random.normal(size=(1, 1, 4))),
    "residual": lambda n, x: n("Sub", x, n.conv(x)),
    "excite": lambda n, x: n("Mul", x, n("Unsqueeze", n("ReduceMean", x, axes=[1, 2], keepdims=0), [1, 2])),
    "channel sum": lambda n, x: n("Add", x, n("ReduceSum", x, [-1])),
    "softmax": lambda n, x: n("Softmax", x),
    "swap": lambda n, x: n("Concat", *n("Split", x, [1, 3], axis=3, outputs=2)[::-1], axis=-1),
    "shift": lambda n, x: n("Slice", n("Pad", x, [0, 1, 0, 2, 0, 0, 0, 0]), [0, 0, 0, 0], [1, 4, 4, 4]),
    "repeat": lambda n, x: n("Tile", n("Slice", x, *np.int32([[0], [2], [2]])), [1, 1, 2, 1]),
    "pick": lambda n, x: n("Gather", x, [3, 0, 0, 1], axis=1),
    "rows": lambda n, x: n("Reshape", n("Softmax", n("Reshape", x, [1, -1, 4]), axis=1), SHAPE),
}
TIED = {
    "dense": lambda n, x: n("MatMul", x, n.random.normal(0, 0.5, (4, 4))),
    "regroup": lambda n, x: n("Reshape", n("Softmax", n("Reshape", x, [1, 8, 8])), SHAPE),
    "mirror": lambda n, x: n("Transpose", x, perm=[0, 2, 1, 3]),
    "drop the channel": lambda n, x: n("Add", x, n("ReduceMax", x, axes=[3], keepdims=0)),
}


def tidied(proto):
    """The passes in the order that the conversion runs them."""
    model = thaw(split_weights(onnx.ModelProto.FromString(proto.SerializeToString()), None))
    infer_shapes(model)
    move_channels(model)
    fold_constants(model)
    settle_names(model, ())
    graph, feeds = freeze(model), {"x": np.random.default_rng(1).normal(size=SHAPE).astype("f")}
    expected, actual = (onnxruntime_of(each.SerializeToString())(feeds) for each in (proto, graph.proto))
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-4)
    return graph


def transposes(graph):
    """Less those of quantized weights, which are folded later."""
    readers = graph.descendants(graph.consumers[graph.inputs[0]])
    return [node for node in graph.nodes if node.op == "Transpose" and node in readers]


@pytest.mark.parametrize("name", [*FREE, "rounding"])
def test_only_the_interface_is_transposed(name):
    n, layer = Net(), FREE.get(name, rounded)
    first, last = transposes(graph := tidied(n.model(layer(n, n.conv(layer(n, n.conv(n("Relu", "x"))))))))
    assert first.inputs[0] in graph.inputs
    assert last.output in graph.outputs


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_never_gain_a_transpose(seed):
    n, random, tensors = Net(), np.random.default_rng(seed), ["x"]
    layers = [*FREE.values(), *TIED.values(), *[Net.conv] * 6]
    for _ in range(10):
        tensors.append(layers[random.integers(len(layers))](n, tensors[-random.integers(1, 3) % len(tensors)]))
    proto = n.model(*tensors[-2:], tensors[random.integers(1, len(tensors))])
    assert len(transposes(tidied(proto))) <= sum(node.op_type == "Transpose" for node in proto.graph.node)


def test_a_residual_stream_of_dense_layers_stays_channels_last():
    n = Net()
    x = n.conv("x")
    for _ in range(3):
        x = n("Add", x, TIED["dense"](n, n("Tanh", x)))
    assert len(transposes(tidied(n.model(x)))) == 2


def test_the_bytes_do_not_depend_on_the_converters_counter_or_order():
    def converted(start, order):
        n = Net(start)
        branches = {name: n(name, "x") for name in order}
        proto = n.model(n.conv(n("Sub", branches["Relu"], branches["Tanh"])))
        return tidied(proto).proto.SerializeToString()

    assert converted(0, ("Relu", "Tanh")) == converted(95, ("Tanh", "Relu"))
