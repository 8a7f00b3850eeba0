"""Rockchip: the real toolkit compiles each model, and its simulator runs it."""

import os

import numpy as np
import pytest
from device_builds import ALL_NARROW, job_for
from qdq_checks import (
    NPU_SPELLINGS,
    assert_the_guides_program_runs,
    assert_tracks_float,
    emitted,
    off_integers,
    side_by_side,
    with_head_and_tail,
)

from nets import Net, small_cnn
from npumake.errors import NpumakeError
from npumake.toolchains.qdq.deployed import graph_in
from npumake.toolchains.rknn import toolchain
from npumake.toolchains.rknn.installation import VARIABLE
from npumake.toolchains.rknn.toolchain import TOOLCHAIN
from random_graphs import random_graph

pytestmark = [
    pytest.mark.slow,
    pytest.mark.long,
    pytest.mark.skipif(not os.environ.get(VARIABLE), reason=f"{VARIABLE} is not set"),
]
TARGET = "rk3588"
ONLY_APART = pytest.mark.xfail(raises=NpumakeError, reason="the toolkit compiles each of these, but not all together")
ROUNDS_AN_OUTPUT = pytest.mark.xfail(reason="the toolkit rounds a float output from which a Transpose leads to a pair")


@pytest.mark.parametrize("seed", [*range(8), pytest.param(8, marks=ROUNDS_AN_OUTPUT), *range(9, 12)])
def test_a_random_graph_is_compiled_and_tracks_the_float_model(tmp_path, seed):
    prepared = job_for(random_graph(seed), tmp_path, TARGET, count=8, quantization=ALL_NARROW if seed % 2 else {})
    assert_tracks_float(prepared, emitted(prepared)[1])


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=ONLY_APART) for first in (10, 20))])
def test_what_the_toolkit_handles_badly_is_respelled(tmp_path, first):
    prepared = job_for(
        side_by_side(NPU_SPELLINGS[first : first + 10]), tmp_path, TARGET, count=8, quantization=ALL_NARROW
    )
    deployment, runner = emitted(prepared)
    assert graph_in(deployment.files, "model.onnx").opset == 19 and not prepared.mblt.cpu_nodes
    assert_tracks_float(prepared, runner)


def test_the_simulator_keeps_our_weights_and_the_file_is_the_same_every_time(tmp_path):
    prepared = job_for(small_cnn(), tmp_path, TARGET, count=8, quantization=ALL_NARROW)
    deployment, runner = emitted(prepared)
    assert not off_integers(deployment) and TOOLCHAIN.emit(prepared.job) == deployment
    assert_tracks_float(prepared, runner, slack_db=1, enough_db=60)


def test_the_accounts_name_what_runs_in_float16_and_on_the_cpu(tmp_path):
    net = Net()
    x = net.Sin(net.conv(net.conv(net.input("x", [1, 3, 8, 8]), 3, 8), 8, 8, name="wide"), name="a long sine " * 20)
    wide = ALL_NARROW | {"overrides": [{"match": "wide", "weight_bits": 16}]}
    prepared = job_for(net.model(net.conv(x, 8, 4)), tmp_path, TARGET, count=8, quantization=wide)
    deployment, runner = emitted(prepared)
    assert {name[:4]: each.device for name, each in off_integers(deployment).items()} == {"wide": "npu", "a lo": "cpu"}
    assert deployment.accounts["wide"].precision == "float16"
    assert_tracks_float(prepared, runner)


def test_the_constraints_refuse_what_the_runtime_lacks(tmp_path, monkeypatch):
    model = side_by_side([lambda net, x: net.Atan(x)])
    assert [node.op for node in job_for(model, tmp_path / "placed", TARGET, count=4).mblt.cpu_nodes] == ["Atan"]
    monkeypatch.setattr(toolchain, "CONSTRAINTS", {})
    with pytest.raises(NpumakeError, match="no kernel for Atan"):
        TOOLCHAIN.emit(job_for(model, tmp_path / "forced", TARGET, count=4).job)


def test_a_long_concatenation_does_not_become_a_huge_matrix(tmp_path):
    net = Net()
    x = net.input("x", [1, 3, 30, 30])
    rows = [net.Reshape(net.Transpose(net.conv(x, 3, n), perm=[0, 2, 3, 1]), [1, -1, 2]) for n in (2, 4)]
    model = net.model(net.MatMul(net.Concat(*rows, axis=1), np.float32([[1.3, 0.2], [0.1, 0.7]])))
    assert len(TOOLCHAIN.emit(job_for(model, tmp_path, TARGET, count=4).job).files["model.rknn"]) < 2**20


def test_the_guides_program_runs_a_deploy_folder_without_npumake(tmp_path):
    files = assert_the_guides_program_runs("rockchip.md", with_head_and_tail(), TARGET, tmp_path, os.environ[VARIABLE])
    assert set(files) == {"model.json", "model.onnx", "model.rknn", "body.onnx", "cpu_head.onnx", "cpu_tail.onnx"}
