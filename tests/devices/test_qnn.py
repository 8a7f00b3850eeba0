"""Qualcomm: the real provider compiles each model, and its emulation runs the context binary."""

from dataclasses import replace

import numpy as np
import pytest
from device_builds import ALL_NARROW, ALL_WIDE, job_for
from qdq_checks import (
    NPU_SPELLINGS,
    assert_the_guides_program_runs,
    assert_tracks_float,
    emitted,
    off_integers,
    side_by_side,
    with_head_and_tail,
)

from nets import Net, small_transformer
from npumake.toolchains.qdq.deployed import graph_in
from npumake.toolchains.qdq.respelling import respelled
from npumake.toolchains.qnn import toolchain
from npumake.toolchains.qnn.rewrites import for_htp
from npumake.toolchains.qnn.toolchain import TOOLCHAIN
from random_graphs import random_graph

pytestmark = pytest.mark.slow
pytest.importorskip("onnxruntime_qnn")
TARGET = "qnn-htp-v75"


def beside_the_context(deployment):
    return [node.op for node in graph_in(deployment.files, "model.ctx.onnx").nodes if "EPContext" not in node.op]


def assert_wholly_in_integers(prepared, **slack):
    deployment, runner = emitted(prepared)
    assert not off_integers(deployment)
    assert len(beside_the_context(deployment)) == len(prepared.mblt.cpu_nodes)
    assert_tracks_float(prepared, runner, **slack)
    return deployment


@pytest.mark.parametrize("seed", range(9))
def test_a_random_graph_is_taken_whole_and_tracks_the_float_model(tmp_path, seed):
    widths = (ALL_NARROW, ALL_WIDE, {})[seed % 3]
    assert_wholly_in_integers(job_for(random_graph(seed), tmp_path, TARGET, count=8, quantization=widths))


@pytest.mark.parametrize("widths", [ALL_NARROW, ALL_WIDE], ids=["8", "16"])
def test_what_the_provider_handles_badly_is_respelled(tmp_path, widths):
    cases = [*NPU_SPELLINGS, lambda net, x: net.Softsign(x), lambda net, x: net.Log(net.Add(net.Abs(x), 0.5))]
    prepared = job_for(side_by_side(cases), tmp_path, TARGET, count=8, quantization=widths)
    assert not prepared.mblt.cpu_nodes
    assert_wholly_in_integers(prepared)


@pytest.mark.parametrize(
    ("rows", "curve"),
    [
        (9, lambda net, x: net.Swish(x)),
        (10, lambda net, x: net.Mul(net.Sigmoid(x), x)),
        (12, lambda net, x: net.Softplus(x)),
    ],
    ids=["Swish", "spelled SiLU", "Softplus"],
)
def test_a_16_bit_curve_on_9_to_12_rows_overwrites_nothing(tmp_path, rows, curve):
    """Alone in a model, the kernel overwrites its own first rows, and so does it in every run."""
    net = Net(24)
    model = net.model(curve(net, net.conv(net.input("x", [1, 3, rows, 16]), 3, 8)))
    assert_wholly_in_integers(job_for(model, tmp_path, TARGET, count=4, quantization=ALL_WIDE))


def test_a_convolution_reads_a_16_bit_logarithm_right(tmp_path):
    model = side_by_side([lambda net, x: net.conv(net.Log(net.Add(net.Abs(x), 0.5)), 8, 8, size=1)])
    assert_wholly_in_integers(job_for(model, tmp_path, TARGET, count=4, quantization=ALL_WIDE))


def test_a_convolution_reads_a_rescaled_tensor_right(tmp_path, monkeypatch):
    def rescaled(speller, node):
        return speller.node("Identity", speller.node("Tanh", *node.inputs, grid=speller.span(-1.5, 1)))

    monkeypatch.setattr(toolchain, "for_htp", lambda body, chip: for_htp(respelled(body, {"Tanh": rescaled}), chip))
    model = side_by_side([lambda net, x: net.conv(net.Tanh(x), 8, 8, size=1)])
    assert_wholly_in_integers(job_for(model, tmp_path, TARGET, count=4, quantization=ALL_NARROW))


def test_attention_keeps_16_bits_on_both_sides_of_its_products(tmp_path):
    prepared = job_for(small_transformer(), tmp_path, TARGET, count=8, quantization=ALL_WIDE)
    assert_wholly_in_integers(prepared, slack_db=2, enough_db=60)


def test_the_constraints_refuse_what_the_provider_leaves_on_the_cpu(tmp_path, monkeypatch):
    cases = [
        lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2], name="dilated"),
        lambda net, x: net.Pad(x, [0, 0, 1, 1] * 2, mode="wrap", name="wrapped"),
        lambda net, x: net.Sigmoid(net.Reshape(x, [2, 2, 2, 3, 3, 10], name="reshape"), name="six axes"),
    ]
    model, refused = side_by_side(cases), {"dilated", "wrapped", "six axes"}
    placed = job_for(model, tmp_path / "placed", TARGET, count=4, quantization=ALL_NARROW).mblt
    assert {node.name for node, each in placed.placements.items() if not each.is_supported} == refused
    monkeypatch.setattr(toolchain, "CONSTRAINTS", {})
    forced = TOOLCHAIN.emit(job_for(model, tmp_path / "forced", TARGET, count=4, quantization=ALL_NARROW).job)
    assert {name for name, each in forced.accounts.items() if each.device == "cpu"} - {"reshape"} == refused
    assert "dilations" in forced.accounts["dilated"].why


def test_a_layer_that_runs_in_float16_is_counted_so(tmp_path, monkeypatch):
    net = Net()
    model = net.model(net.LayerNormalization(net.input("x", [1, 4, 16]), np.ones(16), net.weights(16), name="norm"))
    monkeypatch.setattr(toolchain, "for_htp", lambda body, _: body)
    account = TOOLCHAIN.emit(job_for(model, tmp_path, TARGET, count=4, quantization=ALL_NARROW).job).accounts["norm"]
    assert (account.device, account.precision) == ("npu", "float16")


def test_the_context_is_the_same_every_time_and_leaves_the_cpu_segments_alone(tmp_path):
    job = job_for(with_head_and_tail(11), tmp_path, TARGET, count=4).job
    deployment = TOOLCHAIN.emit(job)
    assert TOOLCHAIN.emit(job) == deployment and beside_the_context(deployment) == ["Mul", "Floor", "CumSum"]
    older = TOOLCHAIN.emit(replace(job, target=replace(job.target, soc_model=43, htp_arch=73)))
    assert older.files["model.ctx.onnx"] != deployment.files["model.ctx.onnx"]


def test_the_guides_program_runs_a_deploy_folder_without_npumake(tmp_path):
    files = assert_the_guides_program_runs("qualcomm.md", with_head_and_tail(), TARGET, tmp_path)
    assert set(files) == {"model.json", "model.onnx", "model.ctx.onnx"}
