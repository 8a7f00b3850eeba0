"""Numbers that break other compilers."""

import numpy as np
import onnx
import pytest

from harness import Built, sqnr
from nets import Net, attention
from npumake.errors import NpumakeError

RIGHT_DB = 25


def convolutions_on_npu(built):
    return "Conv" not in built.cpu_ops


def test_nan_from_the_cpu_head_is_an_error(tmp_path):
    net = Net()
    model = net.model(net.MatMul(net.Log(net.input("x", [1, 8]), out="log"), net.weights(8, 8)))
    built = Built(model, tmp_path, draw=lambda random, t: 1 + random.random(t.shape), body={"inputs": ["log"]})
    with pytest.raises(NpumakeError, match='NaN reaches the NPU in "log"'):
        built.run({"x": -built.unseen[0]["x"]})


@pytest.mark.parametrize("float_decode", [True, False])
def test_scores_stay_accurate_beside_boxes(tmp_path, float_decode):
    net = Net()
    x = net.Relu(net.conv(net.input("x", [1, 3, 12, 12]), 3, 16))
    boxes = net.Mul(net.Sigmoid(net.conv(x, 16, 4, 1)), 640.0)
    joined = net.Concat(boxes, net.Sigmoid(net.conv(x, 16, 6, 1)), axis=1)
    model = net.model(net.Transpose(net.Reshape(joined, [1, 10, -1]), perm=[0, 2, 1], out="y"))
    built = Built(model, tmp_path, body={"float_decode": float_decode})
    expected, actual = built.expected()["y"], built.actual()["y"]
    assert convolutions_on_npu(built)
    assert sqnr(expected[..., 4:], actual[..., 4:]) > 35
    assert sqnr(expected[..., :4], actual[..., :4]) > 35


def tokens_and_mask(random, tensor):
    if tensor.name == "mask":
        return np.arange(tensor.shape[-1]).reshape(tensor.shape) < random.integers(3, tensor.shape[-1])
    return random.normal(size=tensor.shape)


@pytest.mark.parametrize(
    ("form", "low"),
    [
        ("Add", -10000.0),
        ("Add", -3.4e38),
        ("Where", -10000.0),
        ("Where", -3.4e38),
        ("Where", -np.inf),
        ("AddWhere", -np.inf),
    ],
)
def test_attention_masks(tmp_path, form, low):
    net = Net()
    x, mask = net.input("x", [1, 12, 16]), net.input("mask", [1, 1, 1, 12], np.int64)
    kept = net.Cast(mask, to=onnx.TensorProto.BOOL)

    def masked(scores):
        if form == "Where":
            return net.Where(kept, scores, low)
        if form == "AddWhere":
            return net.Add(scores, net.Where(kept, 0.0, low))
        return net.Add(scores, net.Mul(net.Sub(1.0, net.Cast(mask, to=onnx.TensorProto.FLOAT)), low))

    y, probabilities = attention(net, x, 12, 16, 2, masked)
    built = Built(net.model(y, probabilities), tmp_path, draw=tokens_and_mask)
    assert not {"MatMul", "Softmax"} & set(built.cpu_ops)
    assert built.worst_db() > 30
    built.assert_exact()
    for sample in built.unseen:
        assert not built.run(sample)[probabilities][..., sample["mask"].ravel() == 0].any()


@pytest.mark.parametrize("is_logged", [False, True])
def test_the_layer_before_a_magnitude_stays_on_the_npu_unless_a_logarithm_follows(tmp_path, is_logged):
    net = Net()
    spectrum = net.MatMul(net.input("x", [32, 256]), net.weights(256, 256), name="transform")
    real, imaginary = (net.Slice(spectrum, [start], [start + 128], [1]) for start in (0, 128))
    magnitude = net.Sqrt(net.Add(net.Pow(real, 2.0), net.Pow(imaginary, 2.0)))
    model = net.model(net.MatMul(net.Log(magnitude) if is_logged else magnitude, net.weights(128, 256)))
    built = Built(model, tmp_path, draw=lambda r, t: r.normal(size=t.shape) * 10 ** r.uniform(-5, 0, (32, 1)), count=8)
    assert "Sqrt" in built.cpu_ops
    assert ("transform" in [node.name for node in built.mblt.cpu_nodes]) == is_logged
    assert built.worst_db() > RIGHT_DB


def test_tiny_weights_give_the_bias(tmp_path):
    net = Net()
    y = net.Conv(net.input("x", [1, 4, 8, 8]), np.full((4, 4, 3, 3), 1e-8), np.full(4, 5.0))
    np.testing.assert_allclose(Built(net.model(y), tmp_path).actual()[y], 5, rtol=1e-4)


def test_dead_filters_and_a_relu_that_never_fires(tmp_path):
    net = Net()
    weights = net.weights(6, 3, 3, 3)
    weights[0], weights[1] = 0, 1e-7
    x = net.Relu(net.Conv(net.input("x", [1, 3, 10, 10]), weights, pads=[1] * 4))
    never = net.Relu(net.Conv(x, net.weights(4, 6, 1, 1), np.full(4, -1000.0)), out="never")
    built = Built(net.model(net.conv(net.Concat(x, never, axis=1), 10, 5)), tmp_path)
    assert built.worst_db() > RIGHT_DB
    assert convolutions_on_npu(built)
    for tensor in built.annotation.tensors.values():
        assert np.isfinite(tensor.scale).all()
        assert (tensor.scale > 0).all()
    assert [each for each in built.warnings if "dead tensors" in each and '"never"' in each]


def test_shared_weights_are_folded_and_quantized_per_use(tmp_path):
    net = Net()
    weights, bias = net.constant(net.weights(8, 3, 3, 3)), net.constant(net.weights(8))
    outputs = []
    for name, spread in (("small", 1.0), ("large", 1000.0)):
        gamma, beta, mean = net.random.uniform(0.5, 2, (3, 8))
        convolved = net.Conv(net.input(name, [1, 3, 9, 9]), weights, bias)
        outputs.append(net.BatchNormalization(convolved, gamma, beta, mean, np.full(8, spread**2)))
    built = Built(
        net.model(*outputs), tmp_path, draw=lambda r, t: r.normal(size=t.shape) * (1000 if t.name == "large" else 1)
    )
    assert [node.op for node in built.mblt.body.nodes] == ["Conv", "Conv"]
    assert built.worst_db() > RIGHT_DB


def test_float16_near_its_limit_gets_the_scales_of_float32(tmp_path):
    def model(dtype):
        net = Net()
        first, second = (net.weights(*shape).astype(np.float16) for shape in ((8, 3, 3, 3), (4, 8, 1, 1)))
        x = net.Relu(
            net.Conv(net.input("x", [1, 3, 8, 8], dtype), (first * np.float16(12000)).astype(dtype)), out="large"
        )
        return net.model(net.Conv(x, (second / np.float16(1024)).astype(dtype), out="y"))

    def draw(random, tensor):
        return random.normal(size=tensor.shape).clip(-3, 3).astype(np.float16)

    half, single = (Built(model(kind), tmp_path / kind.__name__, draw=draw) for kind in (np.float16, np.float32))
    assert single.statistics.tensors["large"].highs.max() > 45000
    np.testing.assert_allclose(*(each.annotation.tensors["large"].scale for each in (half, single)), rtol=1e-3)
    assert half.actual()["y"].dtype == np.float16
    assert sqnr(single.expected()["y"], half.actual()["y"]) > RIGHT_DB


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_the_size_of_the_numbers_does_not_matter(tmp_path, factor):
    net = Net()
    x = net.Relu(net.Conv(net.input("x", [1, 3, 8, 8]), net.weights(8, 3, 3, 3)))
    model = net.model(net.Conv(x, net.weights(4, 8, 1, 1)))
    assert Built(model, tmp_path, draw=lambda random, t: random.normal(size=t.shape) * factor).worst_db() > 30


@pytest.mark.parametrize("low", [-1e4, -1e9, -3.4e38])
@pytest.mark.parametrize("form", ["attention pooling", "maximum", "whole rows"])
def test_masks_in_other_places(tmp_path, form, low):
    net = Net()
    x, mask = net.input("x", [1, 12, 16]), net.Cast(net.input("mask", [1, 1, 12], np.int64), to=onnx.TensorProto.FLOAT)
    by_token, hidden = net.Transpose(mask, perm=[0, 2, 1]), net.MatMul(x, net.weights(16, 16))

    def filled(scores, kept):
        return net.Add(scores, net.Mul(net.Sub(1.0, kept), low))

    if form == "attention pooling":
        y = net.Mul(hidden, net.Softmax(filled(net.MatMul(hidden, net.weights(1, 16).T), by_token), axis=1))
    elif form == "maximum":
        y = net.ReduceMax(filled(hidden, by_token), [1])
    else:
        y, _ = attention(net, x, 12, 16, 2, lambda scores: filled(scores, net.Mul(mask, by_token)))
    built = Built(net.model(y), tmp_path, draw=tokens_and_mask)
    assert built.worst_db() > RIGHT_DB
    assert not {"MatMul", "Softmax"} & set(built.cpu_ops)


@pytest.mark.parametrize("opset", [8, 18])
def test_a_low_bias_before_a_softmax_is_no_mask(tmp_path, opset):
    net = Net(opset)
    logits = net.Add(net.MatMul(net.input("x", [4, 16]), net.weights(8, 16).T), net.weights(8) - 130)
    assert Built(net.model(net.Softmax(logits, axis=1)), tmp_path).worst_db() > RIGHT_DB
