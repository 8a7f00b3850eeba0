"""Every real chip's toolchain takes a model that has CPU operators in its middle."""

import json
import os

import pytest

from device_builds import job_for
from harness import onnxruntime_of, sqnr
from nets import with_cpu_middles
from npumake import api
from npumake.config.data import Evaluation
from npumake.package.mxq import save_mxq
from qdq_checks import assert_the_guides_program_runs

ROCKCHIP = [pytest.mark.slow, pytest.mark.long]
ROCKCHIP.append(pytest.mark.skipif("NPUMAKE_RKNN_PYTHON" not in os.environ, reason="needs Rockchip's toolkit"))


@pytest.mark.parametrize(
    ("target", "steps"),
    [
        ("cpu-int8", ["model.onnx"]),
        (
            "ethos-u55-128",
            ["model_vela.tflite", "cpu_middle.onnx", "model_vela_2.tflite", "cpu_middle_2.onnx", "model_vela_3.tflite"],
        ),
        pytest.param("qnn-htp-v75", ["model.ctx.onnx"], marks=pytest.mark.slow),
        pytest.param(
            "rk3588",
            ["model.rknn", "cpu_middle.onnx", "model_2.rknn", "cpu_middle_2.onnx", "model_3.rknn"],
            marks=ROCKCHIP,
        ),
    ],
)
def test_every_layer_reaches_the_npu(tmp_path, target, steps):
    prepared = job_for(with_cpu_middles(), tmp_path, target, count=8)
    package, sample = prepared.package(), prepared.unseen[0]
    assert len(package.entry_point.npu_segments) == 3 and package.figures.npu_mac_share == 1
    assert [step["file"] for step in json.loads(package.deployed_files["model.json"])["segments"]] == steps
    save_mxq(package, tmp_path / "model.mxq")
    runners = [api.load(tmp_path / "model.mxq").run]
    runners += [onnxruntime_of(model)] if (model := package.deployed_files.get("model.onnx")) else []
    for run in runners:
        assert sqnr(*prepared.reference(sample).values(), *run(sample).values()) > 28
    samples = Evaluation(prepared.data, part=slice(2))
    assert api.evaluate(prepared.mblt, package, prepared.settings, samples, 1).sqnr_db > 28


@pytest.mark.slow
def test_the_whole_context_model_runs_in_qualcomms_emulation(tmp_path):
    assert_the_guides_program_runs("qualcomm.md", with_cpu_middles(), "qnn-htp-v75", tmp_path)
