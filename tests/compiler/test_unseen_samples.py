"""Ranges hold on samples that did not set them, and wide ranges reach no table that cannot follow them."""

import json

import numpy as np
import onnx
import pytest

from commands import npumake
from harness import ALL_WIDE, Built
from nets import Net
from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.settings import Settings


def test_a_channel_that_calibration_never_saw_fire_has_room_to(tmp_path):
    net = Net()
    x = net.input("x", [1, 32, 4, 4])
    features = net.Relu(net.Conv(x, np.eye(32)[:, :, None, None], np.full(32, -4.0)))
    model = net.model(net.Conv(features, net.weights(8, 32, 1, 1)))

    def with_features(random, tensor, channels=None):
        sample = random.normal(size=tensor.shape)
        sample[0, random.integers(28, size=3) if channels is None else channels] += 8 * random.uniform(0.8, 1)
        return sample

    built = Built(
        model, tmp_path, draw=with_features, quantization={"overrides": [{"match": "x", "activation_bits": 16}]}
    )
    random = np.random.default_rng(2)
    unseen = [{"x": with_features(random, built.mblt.graph.inputs[0], [30]).astype(np.float32)} for _ in range(4)]
    assert built.worst_db(unseen) > 25


def test_a_percentile_leaves_the_top_logit_whole(tmp_path):
    net = Net()
    features = net.Relu(net.Conv(net.input("x", [1, 4, 16, 16]), net.weights(16, 4, 3, 3)))
    model = net.model(net.Conv(net.Mul(features, features), net.weights(4, 16, 1, 1)))
    built = Built(model, tmp_path, quantization={"range": "percentile", "percentile": 99.9, "mixed_precision": False})
    (expected,), (actual,) = built.expected(built.samples).values(), built.actual(built.samples).values()
    assert np.abs(actual).max() > 0.7 * np.abs(expected).max()


def between_layers(function, guard):
    net = Net()
    positive = net.Add(net.input("x", [1, 64]), guard)
    result = {"Pow": lambda: net.Pow(positive, -0.5), "Div": lambda: net.Div(np.ones(64), positive)}.get(
        function, lambda: getattr(net, function)(positive)
    )()
    return net.model(result, net.MatMul(result, net.weights(8, 64).T))


def over_four_decades(random, tensor):
    return 10 ** random.uniform(-4, 0, tensor.shape)


@pytest.mark.parametrize("function", ["Log", "Sqrt", "Reciprocal", "Pow", "Div"])
@pytest.mark.parametrize("guard", [0.0, 0.5])
def test_a_function_stays_in_float_only_where_its_range_is_wide(tmp_path, function, guard):
    built = Built(between_layers(function, guard), tmp_path, draw=over_four_decades, quantization=ALL_WIDE)
    assert (function in built.cpu_ops) == (guard == 0)
    assert built.worst_db() > 50


def test_a_root_of_scores_that_lie_beside_boxes_leaves_the_layers_on_the_npu(tmp_path):
    net = Net()
    x = net.input("x", [1, 16, 8, 8])
    boxes, logits = (net.Conv(x, scale * net.weights(4, 16, 1, 1), np.full(4, -2.0 * scale)) for scale in (1, 5))
    both = net.Reshape(net.Concat(boxes, net.Sigmoid(logits), axis=1), [1, 8, 64])
    boxes, objects, classes = (net.Slice(both, [start], [end], [1]) for start, end in ((0, 4), (4, 6), (6, 8)))
    built = Built(net.model(boxes, net.Sqrt(net.Mul(objects, classes))), tmp_path)
    assert "Sqrt" in built.cpu_ops and "Conv" not in built.cpu_ops
    assert built.worst_db() > 20


@pytest.mark.parametrize("target", ["aries-rb", "regulus-ra"])
def test_every_vector_is_scaled_to_unit_length_well(tmp_path, target):
    net = Net(opset=18)
    x = net.MatMul(net.input("x", [4, 32]), net.weights(32, 32))
    model = net.model(net.Div(x, net.Expand(net.Clip(net.ReduceL2(x, [1]), 1e-12), [4, 32])))
    built = Built(model, tmp_path, target, draw=lambda r, t: r.normal(size=t.shape) * 30 ** r.uniform(-1, 0, (4, 1)))
    assert bool(built.cpu_ops) == (target == "regulus-ra")
    assert min(built.worst_db([each]) for each in built.unseen) > 25


@pytest.mark.parametrize(("bias", "offset", "is_on_the_npu"), [(5000, 0, True), (0, 5000, False)])
def test_what_all_keys_have_in_common_does_not_drown_the_logits(tmp_path, bias, offset, is_on_the_npu):
    net = Net()
    x = net.input("x", [1, 12, 16])
    queries = net.Add(net.MatMul(x, net.weights(16, 16)), 1.0)
    keys = net.Add(net.MatMul(x, net.weights(16, 16)), np.full(16, float(bias)))
    scores = net.MatMul(queries, net.Transpose(keys, perm=[0, 2, 1]))
    scores = net.Add(scores, 4.0 * offset) if offset else scores
    built = Built(net.model(net.MatMul(net.Softmax(scores), x)), tmp_path, quantization=ALL_WIDE)
    assert ("Softmax" not in built.cpu_ops) == is_on_the_npu
    assert built.worst_db() > 40


@pytest.mark.slow
def test_a_build_reports_why_a_logarithm_left_the_npu(tmp_path):
    onnx.save(between_layers("Log", 0.0), tmp_path / "net.onnx")
    np.save(tmp_path / "calib.npy", 10 ** np.random.default_rng(0).uniform(-5, 0, (40, 64)).astype(np.float32))
    (tmp_path / "net.yaml").write_text("{model: net.onnx, targets: [aries-rb], calibration: {data: calib.npy}}")
    assert "stays in float" in npumake("build", cwd=tmp_path)
    folder = tmp_path / "build/net/aries-rb"
    assert "wide range" in (folder / "partition.json").read_text()
    assert json.loads((folder / "eval.json").read_text())["min_sqnr_db"] > 30
    npumake("build", "--until", "partition", cwd=tmp_path)
    assert "wide range" in npumake("inspect", folder / "model.mblt")
    assert "identical" in npumake("verify", "--until", "mxq", cwd=tmp_path)


@pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")
@pytest.mark.parametrize(
    ("name", "least_db"),
    [("log_of_softmax", 42), ("log_spectrogram_in_the_model", 43), ("unit_length_of_unequal_vectors", 35)],
)
def test_the_reference_cases(shared, name, least_db):
    case, settings = shared / "cases" / name, Settings()
    mblt = api.parse(case.with_suffix(".onnx"), "aries-rb", None, {}, settings, 1)
    statistics = api.calibrate(mblt.graph, settings, Data((case.with_suffix(".calib.npz"),)), False, 1)
    package, samples = api.build_package(mblt, statistics, settings), Data((case.with_suffix(".eval.npz"),))
    assert api.evaluate(mblt, package, settings, Evaluation(samples), 1).sqnr_db > least_db
