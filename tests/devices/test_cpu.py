"""cpu-int8: what onnxruntime and OpenVINO make of the deployed model."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest
from device_builds import ALL_NARROW, job_for
from qdq_checks import (
    assert_the_guides_program_runs,
    assert_tracks_float,
    emitted,
    off_integers,
    side_by_side,
    with_head_and_tail,
)

from harness import sqnr
from nets import Net, small_cnn
from npumake.errors import NpumakeError
from npumake.toolchains.cpu.constraints import FLOAT_ONLY
from npumake.toolchains.cpu.session import optimized
from npumake.toolchains.cpu.toolchain import TOOLCHAIN
from npumake.toolchains.qdq.deployed import graph_in
from random_graphs import random_graph
from seeds import seeds

INTEGER_SPELLINGS = [
    lambda net, x: net.HardSwish(x),
    lambda net, x: net.Mul(x, net.HardSigmoid(net.conv(net.ReduceMean(x, [2, 3]), 8, 8, size=1))),
    lambda net, x: net.Swish(x, alpha=1.5),
    lambda net, x: net.Sub(net.Relu(x), net.Div(x, 3.0)),
    lambda net, x: net.ReduceMean(x, [1], keepdims=0),
    lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], dilations=[1, 1]),
    lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1),
]


def kernels(deployment):
    return Counter(node.proto.op_type for node in optimized(graph_in(deployment.files, "model.onnx")).nodes)


@pytest.fixture(scope="module")
def spelled(tmp_path_factory):
    model, folder = side_by_side(INTEGER_SPELLINGS), tmp_path_factory.mktemp("spelled")
    prepared = job_for(model, folder, "cpu-int8", count=8, quantization=ALL_NARROW)
    return prepared, *emitted(prepared)


@pytest.mark.parametrize("seed", seeds(range(30)))
def test_a_random_graph_tracks_the_float_model(tmp_path, seed):
    prepared = job_for(random_graph(seed), tmp_path, "cpu-int8", count=8, quantization=ALL_NARROW if seed % 2 else {})
    assert_tracks_float(prepared, emitted(prepared)[1])


def test_operators_without_a_kernel_are_spelled_in_those_that_have_one(spelled):
    prepared, deployment, runner = spelled
    assert not off_integers(deployment) and kernels(deployment)["QuantizeLinear"] == 1
    assert_tracks_float(prepared, runner, slack_db=3)
    assert TOOLCHAIN.emit(prepared.job) == deployment


@pytest.mark.slow
def test_openvino_gives_the_same_results(spelled, monkeypatch):
    monkeypatch.setenv("CI", "true")  # Else it sends telemetry.
    core, (prepared, deployment, runner) = pytest.importorskip("openvino").Core(), spelled
    model = core.compile_model(
        core.read_model(deployment.files["model.onnx"]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    results = model(prepared.samples[0])
    for name, expected in runner.run(prepared.samples[0]).items():
        assert sqnr(expected, results[name]) > 30


def test_the_accounts_follow_onnxruntime_and_the_rules_predict_them(tmp_path):
    curves = sorted(FLOAT_ONLY & {"Abs", "Atan", "Celu", "Cos", "Elu", "Erf", "Exp", "Gelu", "Mish", "Selu", "Tanh"})
    cases = [lambda net, x, op=op: getattr(net, op)(x, name=op) for op in (*curves, "Sigmoid", "LeakyRelu")]
    cases.append(lambda net, x: net.Resize(x, "", [1, 1, 2.0, 2.0], mode="cubic", name="cubic"))
    prepared = job_for(side_by_side(cases), tmp_path, "cpu-int8", count=8, quantization=ALL_NARROW)
    deployment = TOOLCHAIN.emit(prepared.job)
    assert {name: each.device for name, each in off_integers(deployment).items()} == {
        **dict.fromkeys(curves, "npu"),
        "cubic": "cpu",
    }
    body, grid = prepared.job.bodies[0], prepared.job.bodies[0].grids["x"]
    rounded = replace(body, grids={tensor.name: grid for tensor in body.graph.producer} | dict(body.grids))
    forced = TOOLCHAIN.emit(replace(prepared.job, segments=[rounded]))
    assert {name for name, each in forced.accounts.items() if each.device == "cpu"} == {*curves, "cubic"}


def test_a_float_layer_between_two_pairs_keeps_its_weights(tmp_path):
    wide = ALL_NARROW | {"overrides": [{"match": "Conv_2", "weight_bits": 16}]}
    deployment = TOOLCHAIN.emit(job_for(small_cnn(), tmp_path, "cpu-int8", count=8, quantization=wide).job)
    assert list(off_integers(deployment)) == ["Conv_2"] and kernels(deployment)["QLinearConv"] == 2


@pytest.mark.parametrize("group", [1, 8])
def test_no_kernel_saturates_even_on_weights_that_break_the_quantizers_rule(tmp_path, group, monkeypatch):
    net = Net()
    model = net.model(net.Conv(net.input("x", [1, 8, 6, 6]), np.ones((16, 8 // group, 3, 3)), group=group))
    for limit in (128, None):
        rules = replace(TOOLCHAIN.per_tensor_rules(None), largest_weight_pair=limit)
        monkeypatch.setattr(TOOLCHAIN, "per_tensor_rules", lambda _, rules=rules: rules)
        draw = lambda random, tensor: random.uniform(0.8, 1, tensor.shape)  # noqa: E731
        prepared = job_for(model, tmp_path / str(limit), "cpu-int8", draw=draw, count=8, quantization=ALL_NARROW)
        deployment, runner = emitted(prepared)
        stored = graph_in(deployment.files, "model.onnx").tensors.values()
        assert [t.dtype for t in stored if t.is_constant and len(t.shape) == 4] == [np.int8 if limit else np.uint8]
        assert_tracks_float(prepared, runner, slack_db=1, enough_db=40)


def test_the_runner_serves_several_threads_and_refuses_what_integers_cannot_hold(spelled):
    prepared, _, runner = spelled
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(runner.run, prepared.samples))
    np.testing.assert_equal(together, [runner.run(sample) for sample in prepared.samples])
    with pytest.raises(NpumakeError, match='NaN reaches the NPU in "x"'):
        runner.run({"x": np.full((1, 3, 9, 10), np.nan, np.float32)})
    with pytest.raises(NpumakeError, match=r"takes \[1, 3, 9, 10\]"):
        runner.run({"x": np.zeros((1, 9, 10, 3), np.float32)})


@pytest.mark.parametrize("opset", [7, 9, 11])
def test_an_old_opset_is_raised_without_a_change_of_meaning(tmp_path, opset):
    net, twice = Net(opset), [1.0, 1.0, 2.0, 2.0]
    x = net.conv(net.Floor(net.input("x", [1, 3, 4, 4])), 3, 2)
    x = {7: lambda: net.Upsample(x, scales=twice), 9: lambda: net.Upsample(x, twice)}.get(opset, lambda: x)()
    model = net.model(net.Hardmax(x, axis=1, out="picked"), net.Softmax(x, axis=2, out="y"))
    prepared = job_for(model, tmp_path, "cpu-int8", count=8, quantization=ALL_NARROW)
    deployment, sample = emitted(prepared)[0], prepared.samples[0]
    picked, y = ort.InferenceSession(deployment.files["model.onnx"]).run(["picked", "y"], sample)
    assert picked.sum() == 1 and sqnr(prepared.reference(sample)["y"], y) > 25 and not off_integers(deployment)


def test_the_guides_program_runs_a_deploy_folder_without_npumake(tmp_path):
    files = assert_the_guides_program_runs("cpu.md", with_head_and_tail(), "cpu-int8", tmp_path)
    assert set(files) == {"model.json", "model.onnx"}
