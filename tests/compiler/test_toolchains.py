"""The seam between the compiler and a toolchain: constraints, rules, and the quantized graph."""

import numpy as np
import pytest

from harness import Built, onnxruntime_of, parsed, sqnr
from nets import Net, small_cnn
from npumake import api
from npumake.config.settings import Quantization, Settings
from npumake.config.target import Target
from npumake.graph.interface import TensorType
from npumake.graph.storage import save_graph
from npumake.partition.place import place
from npumake.quantize.quantized_graph import QuantizedGraph, quantized_segment
from npumake.quantize.quantizer import Quantizer
from npumake.quantize.spending import default_plan
from npumake.toolchains.registry import toolchain_named


def grouped_and_transposed():
    net = Net()
    x = net.Relu(net.Conv(net.input("x", [1, 4, 6, 6]), net.weights(6, 2, 3, 3), group=2))
    x = net.Conv(x, net.weights(12, 1, 3, 3), group=6, pads=[1] * 4)
    return net.model(net.ConvTranspose(x, net.weights(12, 3, 3, 3), strides=[2, 2]))


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_a_package_gives_back_the_quantized_graph_that_it_was_made_from(tmp_path, bits):
    built = Built(grouped_and_transposed(), tmp_path, quantization={"weight_bits": bits})
    made, (stored,) = (
        quantized_segment(quantized := built.quantized(), quantized.mblt.body),
        built.package.quantized_graph().segments,
    )
    assert len(made.weights) == 3 and made.weights.keys() == stored.weights.keys()
    for name, weights in made.weights.items():
        np.testing.assert_array_equal(weights.integers(), stored.weights[name].integers())
        assert weights.bits == stored.weights[name].bits


def test_a_model_reaches_an_emitter_with_no_native_target_or_code(tmp_path):
    graph, toolchain = parsed(small_cnn(), tmp_path).graph, toolchain_named("qdq")
    built, target = Built(small_cnn(), tmp_path), Target(name="any", toolchain="qdq")
    mblt = place(graph, target, Settings(), toolchain)
    quantizer = Quantizer(mblt, built.statistics, Quantization(channel_scales=False))
    segment = quantized_segment(
        quantizer.quantized(default_plan(quantizer, toolchain.cycle_model(target))), quantizer.mblt.body
    )
    assert {len(each.scale) for each in segment.tensors.values()} == {1}

    inputs, outputs = (
        [TensorType(t.name, "float32", [*t.shape]) for t in side] for side in (graph.inputs, graph.outputs)
    )
    save_graph(toolchain.emit(QuantizedGraph([segment], inputs, outputs)), tmp_path / "emitted.onnx")
    (expected,), (actual,) = (
        built.expected().values(),
        built.outputs(onnxruntime_of(tmp_path / "emitted.onnx")).values(),
    )
    assert sqnr(expected, actual) > 30


def test_limits_come_from_the_toolchain_and_not_from_the_lowering(tmp_path):
    net = Net()
    model = net.model(net.Softmax(net.MatMul(net.input("x", [1, 8]), net.weights(8, 8))))
    on_regulus = parsed(model, tmp_path, "regulus-ra")
    unlimited = api.place(on_regulus.graph, Target(name="any", toolchain="qdq"), Settings())
    assert [[node.op for node in each.body.nodes] for each in (on_regulus, unlimited)] == [
        ["MatMul"],
        ["MatMul", "Softmax"],
    ]
