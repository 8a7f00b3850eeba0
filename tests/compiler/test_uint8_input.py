"""A fused normalize step: the package takes pixels, and its first layer normalizes them."""

import numpy as np
import pytest

from harness import Built, onnxruntime_of, sqnr
from nets import Net, small_cnn
from npumake import numerics
from npumake.config.settings import preset_and_config
from npumake.errors import ConfigError, NpumakeError

IMAGENET = {"divide": 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CENTRED = {"mean": 127.5, "std": 127.5}
PIXELS = np.random.default_rng(5).integers(0, 256, (1, 3, 16, 16), np.uint8)


def normalized(pixels, step, axis=1):
    mean, std = (np.reshape(step.get(key, k), (-1, *[1] * (3 - axis))) for key, k in (("mean", 0), ("std", 1)))
    return ((pixels / step.get("divide", 1) - mean) / std).astype(np.float32)


def fused(model, folder, step, fuse=True, axis=1, **settings):
    def draw(random, tensor):
        return normalized(random.integers(0, 256, tensor.shape), step, axis)

    return Built(model, folder, draw=draw, preprocessing=[{"op": "normalize", **step, "fuse": fuse}], **settings)


def one_layer(before=lambda net, x: x, shape=(1, 3, 16, 16), size=5, **attributes):
    net = Net()
    return net.model(net.conv(before(net, net.input("image", list(shape))), 3, 12, size, out="y", **attributes))


def not_fused(built):
    return [each for each in built.warnings if "is not fused" in each]


@pytest.mark.parametrize("step", [IMAGENET, CENTRED, {"divide": 255}], ids=["imagenet", "centred", "unit"])
@pytest.mark.parametrize("effort", ["default", "high"])
def test_the_npu_reads_the_bytes_and_is_right_at_the_borders(tmp_path, step, effort):
    built = fused(one_layer(), tmp_path, step, quantization={"effort": effort, "weight_bits": 16})
    (port,), real = built.binary.inputs, normalized(PIXELS, step)
    assert not built.package.cpu_segments and len(built.quantized().network.layers) == 1 and not not_fused(built)
    np.testing.assert_array_equal(numerics.quantize(real, port.scale, port.zero_point, 8), PIXELS - np.int16(128))
    expected, actual = onnxruntime_of(tmp_path / "model.onnx")({"image": real})["y"], built.run({"image": PIXELS})["y"]
    border = np.pad(np.zeros((12, 12), bool), 2, constant_values=True)
    assert sqnr(expected[..., ~border], actual[..., ~border]) > 65  # Nothing rounds the input.
    assert sqnr(expected[..., border], actual[..., border]) > 44  # Padding with black would give under 10.
    np.testing.assert_array_equal(built.run({"image": real})["y"], actual)
    assert sqnr(actual, onnxruntime_of(built.export())({"image": real})["y"]) > 65
    built.assert_exact()


@pytest.mark.parametrize(
    ("before", "attributes"),
    [
        (lambda net, x: net.Pad(x, [0, 0, 1, 1, 0, 0, 2, 2]), {}),
        (lambda net, x: net.Mul(x, np.float32(3)), {}),
        (lambda net, x: net.Add(net.conv(x, 3, 3), x), {}),
        (lambda net, x: x, {"group": 3}),
    ],
    ids=["pad", "scale", "residual", "depthwise"],
)
def test_other_first_layers(tmp_path, before, attributes):
    built = fused(one_layer(before, **attributes), tmp_path, IMAGENET)
    expected = onnxruntime_of(tmp_path / "model.onnx")({"image": normalized(PIXELS, IMAGENET)})["y"]
    assert sqnr(expected, built.run({"image": PIXELS})["y"]) > 35 and not not_fused(built)


def test_channels_last(tmp_path):
    model = one_layer(lambda net, x: net.Transpose(x, perm=[0, 3, 1, 2]), (1, 16, 16, 3))
    built, pixels = fused(model, tmp_path, IMAGENET, axis=3), PIXELS.transpose(0, 2, 3, 1)
    expected = onnxruntime_of(tmp_path / "model.onnx")({"image": normalized(pixels, IMAGENET, 3)})["y"]
    assert sqnr(expected, built.run({"image": pixels})["y"]) > 38 and not not_fused(built)


@pytest.mark.parametrize(
    ("before", "settings", "why"),
    [
        (lambda net, x: net.CumSum(x, 0), {}, "the first layer runs on the CPU"),
        (lambda net, x: x, {"quantization": {"profile": "symmetric"}}, "no zero points"),
    ],
)
def test_the_host_normalizes_what_cannot_be_fused(tmp_path, before, settings, why):
    built = fused(one_layer(before), tmp_path, IMAGENET, **settings)
    expected = onnxruntime_of(tmp_path / "model.onnx")({"image": normalized(PIXELS, IMAGENET)})["y"]
    assert why in not_fused(built)[0] and sqnr(expected, built.run({"image": PIXELS})["y"]) > 35


def test_samples_that_no_pixels_give_are_not_clipped(tmp_path):
    built = Built(small_cnn(), tmp_path, preprocessing=[{"op": "normalize", "divide": 255, "fuse": True}])
    assert "the samples go past 0 to 1" in not_fused(built)[0] and built.worst_db() > 25


def test_only_the_named_inputs_and_pixels_saved_as_floats(tmp_path):
    net = Net()
    model = net.model(net.Add(*(net.conv(net.input(name, [1, 3, 16, 16]), 3, 4) for name in "ab"), out="y"))

    def draw(random, tensor):
        return random.integers(0, 256, tensor.shape) if tensor.name == "a" else random.normal(size=tensor.shape)

    built = Built(model, tmp_path, draw=draw, preprocessing=[{"op": "normalize", **IMAGENET, "fuse": ["a"]}])
    other = built.unseen[0]["b"]
    expected = onnxruntime_of(tmp_path / "model.onnx")({"a": normalized(PIXELS, IMAGENET), "b": other})["y"]
    assert sqnr(expected, built.run({"a": PIXELS, "b": other})["y"]) > 33 and not not_fused(built)
    with pytest.raises(NpumakeError, match='"b" is uint8'):
        built.run({"a": PIXELS, "b": PIXELS})
    with pytest.raises(ConfigError, match='"c" is no float32 input'):
        fused(model, tmp_path, IMAGENET, ["c"])


def test_only_a_last_step_is_fused():
    with pytest.raises(ConfigError, match=r"preprocessing\[0\]: only a last and only normalize step"):
        preset_and_config(None, {"preprocessing": [{"op": "normalize", "fuse": True}, {"op": "color", "order": "bgr"}]})
