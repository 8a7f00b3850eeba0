"""Calibration samples that are near-black or in the wrong range get a warning, and fail a gate."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image
from sample_reading import imported, one_conv

from commands import npumake
from nets import Net, small_cnn
from npumake import ConfigError, NpumakeError, api
from npumake.config.data import Data, Evaluation
from npumake.config.named import find
from npumake.config.target import read_target
from npumake.data.arrays import Input, conformed
from npumake.errors import collected_warnings
from npumake.lowering.network.encoding import Encoding

UNIT = {"op": "normalize", "divide": 255}


def write(folder, top, suffix, seed=0):
    folder.mkdir()
    for number, pixels in enumerate(np.random.default_rng(seed).uniform(0, top, (6, 16, 16, 3))):
        if suffix == "png":
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        else:
            np.save(folder / f"{number}.npy", pixels)
    return folder


@pytest.mark.parametrize(
    ("top", "suffix", "steps", "said"),
    [
        (255, "png", [UNIT], None),
        (255, "png", [{"op": "normalize"}], None),
        (255, "png", [{"op": "normalize", "mean": [124, 116, 104], "std": 58}], None),
        (255, "npy", [], None),
        (6, "png", [UNIT], "all near-black"),
        (6, "png", [{"op": "letterbox", "height": 16, "width": 16}, UNIT | {"mean": 0.5}], "all near-black"),
        (255, "png", [{"op": "normalize", "divide": 1, "mean": 0.45, "std": 0.22}], "wrong range"),
        (255, "npy", [UNIT], "wrong range"),
        (1, "npy", [{"op": "normalize"}], "wrong range"),
        (1, "npy", [UNIT], "taken as they are"),
        (0, "npy", [], "one and the same value"),
    ],
)
def test_calibration_warns(tmp_path, top, suffix, steps, said):
    graph, data = imported(one_conv((1, 3, 16, 16)), tmp_path), Data((write(tmp_path / "calib", top, suffix),))
    with collected_warnings() as warnings:
        api.calibrate(graph, api.read_options(None, {"preprocessing": steps}, None), data, False, 1)
    assert [said in each for each in warnings] == ([True] if said else [])


@pytest.mark.parametrize("step", [{"op": "normalize", "mean": 0.45, "std": 0.22}, UNIT | {"mean": 127, "std": 128}])
def test_constants_for_the_other_range_are_refused(tmp_path, step):
    graph, data = imported(one_conv((1, 3, 16, 16)), tmp_path), Data((write(tmp_path / "calib", 255, "png"),))
    with pytest.raises(ConfigError, match=r"(?s)wrong range.*divide: 255"):
        api.calibrate(graph, api.read_options(None, {"preprocessing": [step]}, None), data, False, 1)


@pytest.mark.parametrize(("top", "said"), [(1, None), (255, "span only"), (1 / 255, "outside its calibrated range")])
def test_held_out_arrays_show_a_wrong_range(tmp_path, top, said):
    settings = api.read_options(None, None, None)
    mblt = api.place(imported(small_cnn(), tmp_path), read_target(find("target", "regulus-rb")), settings)
    statistics = api.calibrate(mblt.graph, settings, Data((write(tmp_path / "calib", top, "npy"),)), False, 1)
    evaluation = Evaluation(Data((write(tmp_path / "real", 1, "npy", seed=1),)))
    with collected_warnings() as warnings:
        result = api.evaluate(mblt, api.build_package(mblt, statistics, settings), settings, evaluation, 1)
    assert [said in each and "wrong range" in each for each in warnings] == ([True] if said else [])
    assert (result.min_sqnr_db < 25) == bool(said)


def test_an_attention_mask_is_not_out_of_range(tmp_path):
    net = Net()
    scores = net.MatMul(net.input("x", [1, 4, 8]), net.weights(8, 8))
    mask = net.Where(net.input("keep", [1, 1, 8], bool), 0.0, -10000.0)
    graph = imported(net.model(net.MatMul(net.Softmax(net.Add(scores, mask)), net.weights(8, 8))), tmp_path)
    np.savez(tmp_path / "a.npz", x=net.random.normal(size=(8, 4, 8)), keep=np.tri(8, dtype=bool)[:, None])
    settings, data = api.read_options(None, None, None), Data((tmp_path / "a.npz",))
    mblt = api.place(graph, read_target(find("target", "aries-rb")), settings)
    with collected_warnings():
        package = api.build_package(mblt, api.calibrate(graph, settings, data, False, 1), settings)
    with collected_warnings() as warnings:
        api.evaluate(mblt, package, settings, Evaluation(data), 1)
    assert (len(package.binaries[0].inputs), warnings) == (2, [])


@pytest.mark.slow
def test_near_black_photos_fail_the_gate(tmp_path):
    onnx.save(small_cnn(), tmp_path / "model.onnx")
    manifest = {
        "model": "model.onnx",
        "targets": ["regulus-rb"],
        "calibration": {"data": write(tmp_path / "dark", 6, "png").name},
        "compile": {"preprocessing": [UNIT]},
        "evaluation": {"data": write(tmp_path / "real", 255, "png").name},
        "gates": {"min_sqnr_db": 25},
    }
    (tmp_path / "net.yaml").write_text(json.dumps(manifest))
    printed = " ".join(npumake("build", "net.yaml", cwd=tmp_path, status=1).split())
    assert "all near-black" in printed
    assert "gate min_sqnr_db" in printed


def test_arrays_in_the_wrong_range_are_refused_where_they_would_judge_themselves(tmp_path):
    graph, data = imported(one_conv((1, 3, 16, 16)), tmp_path), Data((write(tmp_path / "calib", 255, "npy"),))
    with pytest.raises(NpumakeError, match="wrong range"):
        api.calibrate(graph, api.read_options(None, {"preprocessing": [UNIT]}, None), data, True, 1)


def test_floats_that_a_quantized_input_would_mostly_clip_are_refused():
    wanted = Input("x", np.dtype(np.uint8), (8,), False, Encoding((1 / 255,), (-128,), 8))
    with collected_warnings() as warnings:
        conformed(np.array([0.5] * 7 + [3]), wanted, "auto")
    assert "go far past" in warnings[0]
    with pytest.raises(NpumakeError, match="88% of the sample's values go far past"):
        conformed(np.linspace(0, 255, 8), wanted, "auto")
