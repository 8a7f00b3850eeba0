"""The QDQ export is the same quantized model, in onnxruntime and in OpenVINO."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

from commands import npumake
from harness import Built, onnxruntime_of, sqnr
from nets import Net, small_cnn, small_transformer

PLAIN = {"mixed_precision": False}


def layer(form):
    net = Net()
    if form in ("Gemm", "MatMul", "MatMul on the left"):
        x, weights = net.input("x", [6, 20]), net.weights(7, 20)
        make = {
            "Gemm": lambda: net.Gemm(x, weights, net.weights(7), transB=1),
            "MatMul": lambda: net.MatMul(x, weights.T),
        }
        return net.model(make.get(form, lambda: net.MatMul(net.weights(7, 6), x))())
    x = net.input("x", [1, 6, 9, 9])
    if form == "ConvTranspose":
        return net.model(net.ConvTranspose(x, net.weights(6, 2, 3, 3), group=2, strides=[2, 2]))
    return net.model(net.conv(x, 6, 12, group={"Conv": 1, "grouped": 2, "depthwise": 6}[form]))


def uneven(random, tensor):
    return random.normal(1, size=tensor.shape) * np.geomspace(0.1, 3, tensor.shape[1]).reshape(
        -1, *[1] * (len(tensor.shape) - 2)
    )


@pytest.mark.parametrize("bits", [4, 8, 16])
@pytest.mark.parametrize(
    "form", ["Conv", "grouped", "depthwise", "ConvTranspose", "Gemm", "MatMul", "MatMul on the left"]
)
def test_a_linear_layer_is_within_one_step(tmp_path, form, bits):
    built = Built(layer(form), tmp_path, draw=uneven, quantization=PLAIN | {"weight_bits": bits})
    (port,) = built.binary.outputs
    difference = built.actual()[port.name] - built.outputs(onnxruntime_of(built.export()))[port.name]
    assert np.abs(difference / port.scale).max() < 1.01


def with_head_and_tail():
    net = Net(opset=11)
    x = net.Relu(net.conv(net.Floor(net.Mul(net.input("x", [1, 3, 8, 8]), 8.0)), 3, 8))
    return net.model(net.CumSum(net.conv(x, 8, 4), 1), x)


def with_concat():
    net = Net()
    x = net.input("x", [1, 3, 12, 12])
    branches = [net.HardSwish(net.conv(x, 3, width)) for width in (8, 16)]
    return net.model(net.conv(net.Concat(*branches, axis=1), 24, 4))


MODELS = {
    "concat": with_concat(),
    "cnn": small_cnn(),
    "transformer": small_transformer(),
    "head and tail": with_head_and_tail(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_command_needs_only_the_package(tmp_path, name):
    built = Built(MODELS[name], tmp_path / "work")
    expected, actual = built.expected(), built.actual()
    (tmp_path / "work/model.onnx").unlink()
    assert "opset 21" in npumake("export", built.file, "--output", tmp_path / "out.onnx")
    exported = built.outputs(onnxruntime_of(tmp_path / "out.onnx"))
    assert list(exported) == list(expected)
    for output in expected:
        assert sqnr(actual[output], exported[output]) > sqnr(expected[output], actual[output]) + 6


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("options", [{}, {"channel_scales": False}], ids=str)
def test_it_runs_with_onnxruntimes_optimizations(tmp_path, name, options):
    built = Built(MODELS[name], tmp_path, quantization=options)
    session, expected = ort.InferenceSession(built.export()), built.expected()
    exported = built.outputs(lambda sample: dict(zip(expected, session.run(None, sample), strict=True)))
    assert min(sqnr(expected[output], exported[output]) for output in expected) > min(built.worst_db() - 2, 40)


def test_without_offload_only_the_body_is_exported(tmp_path):
    built = Built(with_head_and_tail(), tmp_path, cpu_offload=False)
    model = onnx.load(built.export())
    assert [each.name for each in model.graph.input] == [each.name for each in built.package.inputs] != ["x"]
    assert not {"Floor", "CumSum"} & {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("profile", ["symmetric", "symmetric_per_tensor"])
def test_the_symmetric_profiles_have_only_plain_int8(tmp_path, name, profile):
    built = Built(MODELS[name], tmp_path, quantization={"profile": profile})
    model = onnx.load(built.export())
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")]
    assert len(nodes) >= 4
    for data, scale, zero_point in (node.input for node in nodes):
        assert constants[zero_point].dtype == np.int8
        assert not constants[zero_point].any()
        assert constants[scale].ndim == 0 or (profile == "symmetric" and data in constants)
    exported = built.outputs(onnxruntime_of(built.export()))
    assert min(sqnr(each, exported[output]) for output, each in built.expected().items()) > 22


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "options",
    [{}, {"channel_scales": False}, {"profile": "symmetric"}, {"profile": "symmetric_per_tensor"}, {"weight_bits": 4}],
    ids=str,
)
def test_it_runs_in_openvino(tmp_path, name, options, monkeypatch):
    monkeypatch.setenv("CI", "true")  # Else it sends telemetry.
    openvino = pytest.importorskip("openvino")
    built = Built(MODELS[name], tmp_path, quantization=options)
    config = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    compiled = openvino.Core().compile_model(built.export(), "CPU", config)
    expected, actual = built.expected(), built.actual()
    exported = built.outputs(lambda sample: dict(zip(expected, compiled(sample).to_tuple(), strict=True)))
    for output in expected:
        assert sqnr(expected[output], exported[output]) > sqnr(expected[output], actual[output]) - 2


@pytest.mark.parametrize("opset", [7, 9])
def test_operators_that_the_version_converter_replaces(tmp_path, opset):
    net, twice = Net(opset), [1.0, 1.0, 2.0, 2.0]
    x = net.conv(net.input("x", [1, 3, 6, 6]), 3, 4)
    x = net.Upsample(x, scales=twice, mode="linear") if opset < 9 else net.Upsample(x, twice, mode="linear")
    built = Built(net.model(net.conv(x, 4, 2, out="y")), tmp_path)
    assert sqnr(built.actual()["y"], built.outputs(onnxruntime_of(built.export()))["y"]) > 40
