"""An already quantized model as its users compile it, and the samples that its integer input takes."""

import numpy as np
import onnx
import pytest
from PIL import Image

import npumake
from commands import npumake as command
from harness import onnxruntime_of, parsed
from nets import small_cnn
from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.data.samples import Reader
from npumake.errors import ConfigError, NpumakeError, collected_warnings
from quantized_nets import like_tflite

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


@pytest.mark.slow
def test_the_command_needs_no_samples_and_no_offload(tmp_path):
    onnx.save(like_tflite(np.int8), tmp_path / "net.onnx")
    printed = command(
        *("compile", "--model", "net.onnx", "--target-device", "aries-rb", "--output", "net.mxq", "--no-cpu-offload"),
        cwd=tmp_path,
    )
    assert "came quantized" in printed
    assert "warning" not in printed
    feeds = {"x": PIXELS[None].view(np.int8)}
    expected, actual = onnxruntime_of(tmp_path / "net.onnx")(feeds), npumake.load(tmp_path / "net.mxq").run(feeds)
    np.testing.assert_array_equal(actual["y"], expected["y"], strict=True)


def test_a_float_model_is_refused_without_samples(tmp_path):
    onnx.save(small_cnn(), tmp_path / "net.onnx")
    with pytest.raises(ConfigError, match="no calibration data were given"):
        npumake.compile(tmp_path / "net.onnx", target_device="aries-rb", output=tmp_path / "net.mxq")
    assert not (tmp_path / "net.mxq").exists()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_photos_and_arrays_become_the_inputs_integers(tmp_path, dtype):
    """The input stands for -2 to 2, in steps of 1/64."""
    graph, stored = parsed(like_tflite(dtype), tmp_path).graph, (PIXELS.astype(int) + np.iinfo(dtype).min).astype(dtype)
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    np.save(tmp_path / "stored.npy", stored)
    np.save(tmp_path / "real.npy", PIXELS / 64 - 2)

    def read(name, *steps):
        reader = Reader(graph, Settings.from_data({"preprocessing": steps}))
        with collected_warnings() as warnings:
            return reader.prepare(*reader.samples(Data((tmp_path / name,)))).tensors["x"][0], warnings

    as_for_floats = {"op": "normalize", "mean": 128, "std": 64}
    for array, warnings in (read("photo.png"), read("photo.png", as_for_floats), read("stored.npy"), read("real.npy")):
        np.testing.assert_array_equal(array, stored, strict=True)
        assert warnings == []
    with pytest.raises(NpumakeError, match=r"stands for -2 to 1\.984"):
        read("photo.png", {"op": "normalize", "mean": 128})
