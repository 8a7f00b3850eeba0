"""The forms that QDQ graphs take: integer interfaces, tensors without a scale, and scales that disagree."""

import numpy as np
import pytest

from harness import Built, parsed
from nets import small_cnn
from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.settings import Settings
from npumake.errors import ConfigError, NpumakeError
from quantized_nets import QuantizedNet, assert_like_source, by_onnxruntime, kept, like_tflite, package_weights


def started(channels=4, opset=18):
    net = QuantizedNet(opset)
    return net, net.round(net.input("x", [1, channels, 8, 8]), 0.03, -5)


def reasons(built):
    return {
        node.op: [reason.rule for reason in each.reasons]
        for node, each in built.mblt.placements.items()
        if each.reasons
    }


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_inputs_and_outputs_stay_integers(tmp_path, dtype):
    model = like_tflite(dtype)
    built = kept(model, tmp_path)
    ports = [(each.name, each.dtype, each.shape) for each in (*built.package.inputs, *built.package.outputs)]
    assert ports == [("x", dtype.__name__, [1, 8, 8, 3]), ("y", dtype.__name__, [1, 10])]
    assert reasons(built) == {"DequantizeLinear": ["integer interface"], "QuantizeLinear": ["integer interface"]}
    assert [port.region.bits for port in built.binary.inputs + built.binary.outputs] == [8, 8]
    assert [layer.kernel.kind for layer in built.quantized().network.layers if layer.kernel.kind != "COPY"] == [
        "CONV",
        "MAXPOOL",
        "CONV",
    ]
    assert_like_source(built, model)


def test_the_evaluation_compares_real_values_with_the_quantized_source(tmp_path):
    built = kept(like_tflite(np.int8), tmp_path)
    np.save(tmp_path / "x.npy", np.concatenate([sample["x"] for sample in built.unseen]))
    found = api.evaluate(built.mblt, built.package, built.settings, Evaluation(Data((tmp_path / "x.npy",))), 1)
    assert (list(found.outputs), found.agreement) == (["y"], 100)
    assert found.sqnr_db > 60  # Beside the unrounded result, 8 bits would give under 50.


def concat_of_heads(net, x):
    heads = [net.Reshape(net.round(net.layer(x, 4, 4), scale, 3), [1, 4, -1]) for scale in (0.02, 0.04)]
    return net.Concat(*heads, net.random.normal(size=(1, 4, 3)), axis=2)


def two_scales_of_one_tensor(net, x):
    y = net.layer(x, 4, 4)
    return net.Add(net.round(y, 0.01, -128), net.layer(net.round(y, 0.05), 4, 4))


def one_rounding_with_many_readers(net, x):
    stored = net.QuantizeLinear(net.layer(x, 4, 4), 0.03)
    return net.Add(net.DequantizeLinear(stored, 0.03), net.layer(net.DequantizeLinear(stored, 0.03), 4, 4))


def float_weights_then_batch_norm(net, x):
    weights = net.round(net.constant(net.weights(4, 4, 3, 3)), [0.003, 0.004, 0.002, 0.003], [0] * 4, axis=0)
    return net.Relu(
        net.BatchNormalization(net.Conv(x, weights), [1.5, -1, 0.7, 1], *net.random.uniform(0.5, 1, (3, 4)))
    )


def unrounded_between_layers(net, x):
    y = net.Add(net.layer(x, 4, 4), net.layer(x, 4, 4, 1))
    return net.layer(net.round(net.Mul(y, net.Sigmoid(y)), 0.02, -110), 4, 4)


def clipped_integers(net, x):
    stored = net.Clip(net.QuantizeLinear(net.layer(x, 4, 4), 0.1, np.int8(0)), np.int8(-8), np.int8(7))
    return net.layer(net.DequantizeLinear(stored, 0.1, np.int8(0)), 4, 4)


FORMS = {
    **{
        form.__name__: form
        for form in (
            concat_of_heads,
            two_scales_of_one_tensor,
            one_rounding_with_many_readers,
            float_weights_then_batch_norm,
            unrounded_between_layers,
            clipped_integers,
        )
    },
    "transposed weights": lambda net, x: net.MatMul(x, net.Transpose(net.integers(6, 8))),
    "weights on the left": lambda net, x: net.MatMul(net.integers(6, 8), x),
    "transposed convolution": lambda net, x: net.ConvTranspose(
        x, net.integers(4, 3, 3, 3, axis=1), strides=[2, 2], group=2
    ),
    "depthwise multiplier": lambda net, x: net.layer(x, 4, 12, group=4),
    "scales by channel": lambda net, x: net.layer(
        net.round(x, [0.0113, 0.0217, 0.0419, 0.0331], [0, 5, -9, 1], axis=1), 4, 4, group=4
    ),
    "a pool to another scale": lambda net, x: net.MaxPool(net.round(net.layer(x, 4, 4), 0.011), kernel_shape=[2, 2]),
    "a pool with no scale": lambda net, x: net.layer(net.MaxPool(x, kernel_shape=[2, 2]), 4, 4),
    "a fill past the scale": lambda net, x: net.Pad(net.round(net.layer(x, 4, 4), 0.005), [0, 0, 1, 1] * 2, 2.0),
    "a linear resize": lambda net, x: net.Resize(
        net.round(net.layer(x, 4, 4), 0.023), "", [1, 1, 2.0, 2], mode="linear"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_each_form_stays_on_the_npu_in_8_bits(tmp_path, form):
    net, x = started()
    model = net.model(net.round(FORMS[form](net, x), 0.037, 7, out="y"))
    built = kept(model, tmp_path)
    assert (built.cpu_ops, built.warnings) == ([], [])
    assert {bits for _, bits, *_ in package_weights(built).values()} == {8}
    assert_like_source(built, model)
    built.assert_exact()
    built.export()


def test_a_fill_that_is_never_rounded_is_not_clipped(tmp_path):
    net, x = started()
    built = kept(net.model(net.Pad(net.round(net.layer(x, 4, 4), 0.005), [0, 0, 1, 1] * 2, 2.0, out="y")), tmp_path)
    np.testing.assert_allclose(built.actual()["y"][..., 0], 2, atol=1e-4)


def test_weights_that_one_scale_cannot_hold_get_16_bits(tmp_path):
    net, x = started()
    model = net.model(net.round(net.Conv(x, net.integers(4, 4, 3, 3, axis=1), name="odd"), 0.03, out="y"))
    built = kept(model, tmp_path)
    assert package_weights(built)["odd"][1] == 16
    assert_like_source(built, model)


def test_scales_that_cannot_be_kept_are_named_and_still_clamp(tmp_path):
    net, x = started()
    narrow, wide = net.round(net.layer(x, 4, 4), 0.004, -128), net.round(net.layer(x, 4, 4), 0.03)
    model = net.model(net.round(net.Min(narrow, wide), 0.03, out="y"))
    built = kept(model, tmp_path)
    assert ["must share a scale" in each for each in built.warnings] == [True]
    assert_like_source(built, model, steps=2)


def test_what_has_no_range_before_and_after_the_layers_runs_on_the_cpu(tmp_path):
    net = QuantizedNet()
    x = net.round(net.Div(net.Sub(net.input("x", [1, 4, 8, 8]), 0.2), 1.5), 0.02)
    built = kept(net.model(net.Exp(net.layer(x, 4, 4), out="y")), tmp_path)
    assert reasons(built) == {"Sub": ["no scale"], "Div": ["no scale"], "Exp": ["no scale"]}
    assert built.worst_db() > 55


def test_integers_read_with_another_scale_are_converted_on_the_cpu(tmp_path):
    net, x = started()
    y = net.DequantizeLinear(net.QuantizeLinear(net.layer(x, 4, 4), 0.03, np.int8(0)), 0.5, np.int8(9), out="y")
    model = net.model(y)
    built = kept(model, tmp_path)
    assert built.cpu_ops == ["QuantizeLinear", "DequantizeLinear"]
    assert_like_source(built, model)


def weights_only():
    net = QuantizedNet()
    return net.model(net.layer(net.input("x", [1, 4, 8, 8]), 4, 4))


def two_layers_without_rounding():
    net, x = started()
    return net.model(net.layer(net.Relu(net.layer(x, 4, 4, name="first")), 4, 4, name="second"))


def float_weights():
    net, x = started()
    return net.model(net.conv(x, 4, 4, name="plain"))


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (small_cnn, "has float activations"),
        (weights_only, "has float activations"),
        (two_layers_without_rounding, 'only partly quantized: no range follows from its scales for "second"'),
        (float_weights, 'only partly quantized: most of its MACs have float weights, as in "plain"'),
    ],
)
def test_a_model_that_needs_samples_asks_for_them_and_uses_them(tmp_path, make, why):
    with pytest.raises(
        ConfigError, match=f"no calibration data were given, and the model.* {why}\n.*--calib-data-path"
    ):
        api.calibrate(parsed(make(), tmp_path).graph, Settings(), None, False, 1)
    built = Built(make(), tmp_path)
    assert (built.statistics.samples, built.cpu_ops) == (24, [])
    assert built.worst_db() > 30


def test_a_partly_quantized_model_keeps_its_part_whatever_the_settings(tmp_path):
    model = by_onnxruntime(small_cnn(), tmp_path, nodes_to_exclude=["Conv_0", "Relu_1"], per_channel=True)
    settings = {"effort": "high", "overrides": [{"match": "*", "weight_bits": 16, "activation_bits": 16}]}
    plain, tuned = Built(model, tmp_path / "plain"), Built(model, tmp_path / "tuned", quantization=settings)
    before, after = ({name: w[:2] for name, w in package_weights(each).items()} for each in (plain, tuned))
    assert (before.pop("Conv_0")[1], after.pop("Conv_0")[1]) == (8, 16)
    np.testing.assert_equal(after, before)
    assert ["partly quantized" in each or "keep the bits" in each for each in tuned.warnings] == [True, True]
    assert_like_source(tuned, model)
    assert max(plain.analysis()["layers"], key=lambda row: row["share"])["name"] in ("image", "Conv_0")
    plain.export()


def test_settings_that_can_have_no_effect_are_named(tmp_path):
    settings = {"effort": "high", "weight_bits": 4, "profile": "symmetric", "budget": {"min_sqnr_db": 90}}
    plain = kept(like_tflite(np.int8), tmp_path / "plain")
    built = kept(like_tflite(np.int8), tmp_path / "set", quantization=settings)
    (notice,) = built.warnings
    assert all(f"quantization.{key}" in notice for key in settings)
    assert built.binary.constants == plain.package.binaries[0].constants
    with pytest.raises(NpumakeError, match="already quantized"):
        built.analysis()
