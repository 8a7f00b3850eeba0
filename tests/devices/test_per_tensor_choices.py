"""What the per-tensor quantizer wins back under one scale for each tensor, and how the settings steer it."""

import numpy as np
import pytest
from device_builds import ALL_NARROW, ALL_WIDE, job_for
from onnxruntime.quantization import QuantType

from harness import sqnr
from nets import Net, attention, small_cnn, small_transformer
from npumake import api
from npumake.config.data import Evaluation
from npumake.errors import NpumakeError
from npumake.graph.session import Session
from npumake.quantize.per_tensor.gradients import backward
from npumake.quantize.per_tensor.sensitivity import load_sensitivity, save_sensitivity
from npumake.runtime.model import LoadedModel
from npumake.tune.analyze.scope import Scope
from quantized_nets import by_onnxruntime
from random_graphs import random_graph

ETHOS = "ethos-u85-256"
SIZES = np.logspace(-2, 1, 8)


def evened(between, copies):
    """A convolution whose channels differ a thousandfold in size, and after `between` one that evens them out."""
    net = Net()
    x = net.input("x", [1, 4, 16, 16])
    y = between(net, lambda: net.Conv(x, net.weights(8, 4, 3, 3) * SIZES[:, None, None, None], pads=[1] * 4))
    return net.model(net.Conv(y, net.weights(4, 8 * copies, 1, 1) / np.tile(SIZES, copies)[:, None, None]))


def simulated_db(prepared):
    (name,) = (tensor.name for tensor in prepared.mblt.body.outputs)
    pairs = [(prepared.reference(each)[name], prepared.simulated(each)[name]) for each in prepared.unseen]
    return sqnr(*zip(*pairs, strict=True))


def shuffled(net, x):
    halves = net.Reshape(net.Transpose(net.Reshape(x, [1, 4, 2, 16, 16]), perm=[0, 2, 1, 3, 4]), [1, 8, 16, 16])
    return net.Gather(halves, np.argsort([0, 2, 4, 6, 1, 3, 5, 7]), axis=1)


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


PATHS = {
    "relu": lambda net, conv: net.Relu(conv()),
    "relu6": lambda net, conv: net.Clip(conv(), 0.0, 6.0),
    "depthwise": lambda net, conv: net.Relu(net.Conv(net.Relu(conv()), net.weights(8, 1, 3, 3), group=8)),
    "residual": lambda net, conv: net.LeakyRelu(net.Add(conv(), conv())),
    "pools": lambda net, conv: net.AveragePool(net.MaxPool(conv(), kernel_shape=[2, 2]), kernel_shape=[2, 2]),
    "shuffle": lambda net, conv: shuffled(net, conv()),
    "concatenation": lambda net, conv: net.Concat(net.Relu(conv()), conv(), axis=1),
    "silu": lambda net, conv: silu(net, conv()),
    "hardswish": lambda net, conv: net.HardSwish(conv()),
}


@pytest.mark.parametrize("path", PATHS)
def test_channel_scales_are_folded_into_the_weights_on_both_sides(tmp_path, path):
    model = evened(PATHS[path], copies=1 + (path == "concatenation"))
    folded, plain = (
        simulated_db(job_for(model, tmp_path / str(each), ETHOS, quantization=ALL_NARROW | {"channel_scales": each}))
        for each in (True, False)
    )
    assert folded > 25 and plain < 12


@pytest.mark.parametrize("widths", [ALL_NARROW, ALL_WIDE])
def test_no_range_goes_past_the_ceiling_of_a_relu6_whose_channels_are_scaled(tmp_path, widths):
    model = evened(PATHS["relu6"], copies=1)
    (body,) = job_for(model, tmp_path, "qnn-htp-v75", count=8, quantization=widths).job.bodies
    (clip,) = (node for node in body.graph.nodes if node.op == "Clip")
    assert body.grids[clip.output.name].ends == pytest.approx((0, 6))


@pytest.mark.parametrize("target", ["cpu-int8", ETHOS])
def test_a_relu_that_only_the_sources_range_implies_outlasts_a_change_of_grid(tmp_path, target):
    model = by_onnxruntime(small_cnn(), tmp_path, activation_type=QuantType.QUInt16)
    assert "Relu" not in {node.op_type for node in model.graph.node}
    assert simulated_db(job_for(model, tmp_path, target, count=8)) > 40


@pytest.mark.parametrize(("scale", "zero_point"), [(0.004, 0), ([0.01, 0.02] * 4, [-128, 0] * 4)])
def test_a_sources_rounding_still_clips_where_the_chip_cannot_take_its_grid(tmp_path, scale, zero_point):
    net, grid = Net(), (scale, np.array(zero_point, np.int8))
    x = net.DequantizeLinear(net.QuantizeLinear(net.conv(net.input("x", [1, 3, 6, 6]), 3, 8), *grid), *grid)
    assert simulated_db(job_for(net.model(net.conv(x, 8, 4)), tmp_path, ETHOS, quantization=ALL_WIDE)) > 25


def test_high_effort_fits_a_transposed_convolution_with_groups(tmp_path):
    net = Net()
    x = net.ConvTranspose(net.input("x", [1, 8, 6, 6]), net.weights(8, 2, 2, 2), group=4, strides=[2, 2])
    assert simulated_db(job_for(net.model(x), tmp_path, ETHOS, quantization=ALL_NARROW | {"effort": "high"})) > 25


@pytest.mark.parametrize("constants", [(SIZES, [0.1]), ([0.1], SIZES)])
def test_a_normalization_with_a_scalar_gain_or_bias_takes_no_factors(tmp_path, constants):
    net = Net()
    x = net.LayerNormalization(net.input("x", [1, 12, 8]), *constants)
    model = net.model(net.MatMul(x, net.weights(8, 8) / SIZES[:, None]))
    assert simulated_db(job_for(model, tmp_path, "cpu-int8", quantization=ALL_WIDE)) > 80


def test_a_normalization_takes_the_factors_into_its_own_scale(tmp_path):
    net, sizes = Net(), np.logspace(-1, 0.2, 16)
    x = net.LayerNormalization(net.input("x", [1, 12, 16]), sizes, sizes / 4)
    model = net.model(net.MatMul(x, net.weights(16, 16) / sizes[:, None]))
    folded, plain = (
        simulated_db(
            job_for(model, tmp_path / str(each), "qnn-htp-v75", quantization=ALL_NARROW | {"channel_scales": each})
        )
        for each in (True, False)
    )
    assert folded > plain + 4


def with_one_coarse_layer():
    """The first layer's result rides on a large offset, and the layers after the second are many and quiet."""
    net = Net()
    y, weights = net.Conv(net.input("x", [1, 4, 8, 8]), net.weights(8, 4, 1, 1), [300.0] * 8), net.weights(8, 8, 1, 1)
    y = net.Conv(y, weights, -300 * weights.sum((1, 2, 3)), name="coarse")
    for _ in range(8):
        y = net.Add(y, net.Conv(net.Relu(y), net.weights(8, 8, 3, 3) / 8, pads=[1] * 4))
    return net.model(y)


@pytest.mark.parametrize(("target", "wide"), [("qnn-htp-v75", 16), ("cpu-int8", None)])
def test_only_the_layers_that_need_it_are_wide(tmp_path, target, wide):
    narrow = job_for(with_one_coarse_layer(), tmp_path / "narrow", target, quantization=ALL_NARROW)
    mixed = job_for(with_one_coarse_layer(), tmp_path / "mixed", target)
    assert {*map(narrow.job.bodies[0].bits, narrow.job.bodies[0].graph.nodes)} == {8}
    bits = {node.name: mixed.job.bodies[0].bits(node) for node in mixed.job.bodies[0].graph.nodes if node.op == "Conv"}
    assert bits["coarse"] == wide and [*bits.values()].count(8) >= 4
    assert simulated_db(mixed) > simulated_db(narrow) + 10


@pytest.mark.slow
def test_a_budget_is_met_with_no_more_width_than_it_needs(tmp_path):
    def wide_nodes(budget):
        settings = {"budget": {"min_sqnr_db": budget}}
        prepared = job_for(with_one_coarse_layer(), tmp_path / str(budget), "cpu-int8", count=8, quantization=settings)
        assert prepared.package().provenance["budget"]["measured"]["min_sqnr_db"] >= budget
        assert simulated_db(prepared) > budget - 2
        return [*map(prepared.job.bodies[0].bits, prepared.job.bodies[0].graph.nodes)].count(None)

    assert 0 == wide_nodes(-5) < wide_nodes(22) < wide_nodes(45)
    with pytest.raises(NpumakeError, match="no mix meets"):
        job_for(small_cnn(), tmp_path, ETHOS, count=8, quantization={"budget": {"min_sqnr_db": 120}})


def smooth(random, tensor):
    """Neighbouring pixels and channels are alike, as in photos."""
    return random.normal(size=tensor.shape).cumsum(1).cumsum(2).cumsum(3) / 16


@pytest.mark.parametrize("target", ["cpu-int8", ETHOS])
def test_high_effort_lessens_the_noise_of_the_weights(tmp_path, target):
    net = Net()
    x = net.Relu(net.conv(net.input("x", [1, 16, 12, 12]), 16, 32, 1))
    model = net.model(net.Conv(net.Relu(net.Conv(x, net.weights(32, 16, 1, 1), group=2)), net.weights(8, 32, 1, 1)))
    given = {"overrides": [{"match": "*", "activation_bits": 16}]} if target == ETHOS else ALL_NARROW
    plain, fitted = (
        simulated_db(job_for(model, tmp_path / effort, target, draw=smooth, quantization=given | {"effort": effort}))
        for effort in ("default", "high")
    )
    assert fitted > plain + (2 if target == ETHOS else 0)


def test_overrides_name_the_source_and_widths_that_the_chip_lacks_are_reported(tmp_path):
    overrides = [{"match": "coarse", "activation_bits": 16, "weight_bits": 16}]
    prepared = job_for(with_one_coarse_layer(), tmp_path, ETHOS, quantization=ALL_NARROW | {"overrides": overrides})
    body = prepared.job.bodies[0]
    assert [body.bits(node) for node in body.graph.nodes if node.name == "coarse"] == [16]
    assert any('"coarse" keep 8 bits' in each for each in prepared.warnings)


def test_the_analysis_finds_the_coarse_tensor_and_a_remedy(tmp_path):
    prepared = job_for(with_one_coarse_layer(), tmp_path, "cpu-int8", count=8, quantization=ALL_NARROW)
    samples = Evaluation(prepared.data)
    stages = prepared.mblt, prepared.statistics, prepared.settings, None
    analysis = api.analyze(*stages, samples, 1, samples, Scope(trials=2))
    noisiest = max(analysis["layers"], key=lambda row: row["share"])
    assert noisiest["kind"] == "CONV" and noisiest["share_is_measured"] and noisiest["cause"] == "rounding"
    assert analysis["layers"].index(noisiest) == 1 and analysis["advice"][0]["gain_db"] > 10


def test_attention_keeps_its_accuracy_with_a_mask(tmp_path):
    prepared = job_for(masked_attention(), tmp_path, "qnn-htp-v75", draw=tokens_and_mask)
    assert "Softmax" in [node.op for node in prepared.job.bodies[0].graph.nodes] and simulated_db(prepared) > 35


def masked_attention():
    net = Net()
    x, mask = net.input("x", [1, 10, 16]), net.input("mask", [1, 1, 1, 10])
    return net.model(attention(net, x, 10, 16, 2, lambda s: net.Add(s, net.Mul(net.Sub(1.0, mask), -3.4e38)))[0])


def tokens_and_mask(random, tensor):
    return (
        np.arange(10).reshape(tensor.shape) < random.integers(2, 10)
        if tensor.name == "mask"
        else random.normal(size=tensor.shape)
    )


@pytest.mark.parametrize("target", ["cpu-int8", ETHOS])
def test_a_quantized_source_keeps_its_scales_and_integers(tmp_path, target):
    prepared = job_for(by_onnxruntime(small_cnn(), tmp_path, per_channel=True), tmp_path, target)
    body = prepared.job.bodies[0]
    assert {*map(body.bits, body.graph.nodes)} == {8}
    for sample in prepared.unseen:
        (name,) = (tensor.name for tensor in body.graph.outputs)
        steps = (prepared.simulated(sample)[name] - prepared.reference(sample)[name]) / body.grids[name].scale
        assert np.abs(steps).max() < 1.01


@pytest.mark.parametrize("seed", range(30))
def test_gradients_agree_with_differences(tmp_path, seed):
    prepared = job_for(random_graph(seed), tmp_path, "aries-rb", count=2, body={"float_decode": False})
    graph, random = prepared.mblt.graph, np.random.default_rng(seed)
    values = prepared.samples[0] | Session(graph.exposing([*graph.producer])).run(prepared.samples[0])
    for node in prepared.mblt.body.nodes:
        is_rough = node.op in ("AveragePool", "Pad", "Resize") or "Max" in node.op or "Min" in node.op
        if is_rough or len({*node.operands}) < len(node.operands):  # Borders and ties are only approximated.
            continue
        session = Session(graph.extract([node], node.operands, node.outputs))
        probes = [random.normal(size=tensor.shape).astype(np.float32) for tensor in node.outputs]
        inputs = [tensor.array if tensor.is_constant else values[tensor.name] for tensor in node.inputs]
        for tensor, gradient in zip(
            node.inputs, backward(node, inputs, values[node.output.name], probes), strict=False
        ):
            if not tensor.is_constant:
                nudge = (1e-3 * values[tensor.name] * random.normal(size=tensor.shape)).astype(np.float32)
                above, below = (
                    session.run(values | {tensor.name: np.asarray(values[tensor.name] + d)}) for d in (nudge, -nudge)
                )
                changes = [
                    (above[t.name] - below[t.name]) * probe / 2 for t, probe in zip(node.outputs, probes, strict=True)
                ]
                size = np.sqrt(sum(np.square(each).sum() for each in changes))
                assert abs((gradient * nudge).sum() - sum(each.sum() for each in changes)) <= 0.1 * size + 1e-5, node.op


def test_the_sensitivity_is_the_same_for_any_count_of_threads_and_survives_its_file(tmp_path):
    prepared = job_for(small_transformer(), tmp_path, "aries-rb")
    for name, threads in (("one", 1), ("three", 3)):
        found = api.measure_sensitivity(prepared.mblt.graph, prepared.settings, prepared.data, False, threads)
        save_sensitivity(found, tmp_path / name)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "three").read_bytes()
    np.testing.assert_equal(load_sensitivity(tmp_path / "one"), found)


def pooled_past_a_huge_fill(net, x):
    return net.MaxPool(net.Pad(net.conv(x, 4, 4), [0, 0, 1, 0, 0, 0, 1, 1], -1e9), kernel_shape=[3, 3], strides=[2, 2])


def with_a_class_masked(net, x):
    scores = net.MatMul(net.Flatten(x), net.weights(4, 256).T)
    return net.Softmax(net.Add(scores, [0, -1e9, 0, 0]))


@pytest.mark.parametrize("layers", [pooled_past_a_huge_fill, with_a_class_masked])
@pytest.mark.parametrize("target", ["cpu-int8", ETHOS])
def test_a_huge_constant_that_never_shows_sets_no_range(tmp_path, layers, target):
    net = Net()
    prepared = job_for(net.model(layers(net, net.input("x", [1, 4, 8, 8]))), tmp_path, target, quantization=ALL_NARROW)
    sample, package = prepared.unseen[0], prepared.package()
    assert package.figures.npu_mac_share == 1
    assert sqnr(*prepared.reference(sample).values(), *LoadedModel(package).run(sample).values()) > 22
