"""A model with CPU operators in its middle gets as many NPU segments as save time."""

import os
from dataclasses import replace

import numpy as np
import onnx
import pytest

import harness
from commands import npumake
from harness import ALL_WIDE, Built, onnxruntime_of, parsed, sqnr
from nets import Net, small_transformer, with_cpu_middles
from npumake.lowering.registry import macs_of
from random_graphs import random_graph
from seeds import seeds

COUNT = int(os.environ.get("NPUMAKE_RANDOM_GRAPHS", "16"))


def kinds(mblt):
    return [segment.kind for segment in mblt.segments]


@pytest.mark.slow
@pytest.mark.parametrize("quantization", [{}, {"effort": "high"}, {"profile": "symmetric"}], ids=str)
def test_every_layer_reaches_the_npu_and_the_skips_pass_between_segments(tmp_path, quantization):
    built = Built(with_cpu_middles(), tmp_path, count=8, quantization=quantization)
    assert kinds(built.mblt) == ["npu_body", "cpu_middle", "npu_body", "cpu_middle", "npu_body"]
    assert built.package.figures.npu_mac_share == 1 and built.worst_db() > 28
    (expected,), (exported,) = built.expected().values(), built.outputs(onnxruntime_of(built.export())).values()
    assert sqnr(expected, exported) > 28
    assert sum(row["share"] for row in built.analysis()["layers"]) == pytest.approx(1)
    assert "Conv_0" in npumake("profile", built.file) and "npu_body_3" in npumake("inspect", built.file)


@pytest.mark.parametrize("settings", [{"cpu_offload": False}, {"body": {"outputs": ["t2"]}}], ids=str)
def test_one_body_where_the_application_calls_it_or_the_user_names_it(tmp_path, settings):
    assert kinds(parsed(with_cpu_middles(), tmp_path, **settings)).count("npu_body") == 1


def test_an_island_that_costs_more_than_it_saves_stays_on_the_cpu(tmp_path):
    net = Net()
    x = net.conv(net.Sinh(net.conv(net.input("x", [1, 8, 32, 32]), 8, 8)), 8, 8)
    mblt = parsed(net.model(net.Conv(net.Sinh(x), net.weights(8, 8, 1, 1), name="thin")), tmp_path)
    assert kinds(mblt) == ["npu_body", "cpu_middle", "npu_body", "cpu_tail"]
    ((reason,),) = (each.reasons for node, each in mblt.placements.items() if node.name == "thin")
    assert "costs more than it saves" in reason.actual and reason.blocked_by


def test_a_slow_start_joins_the_model_into_one_body(tmp_path, monkeypatch):
    monkeypatch.setitem(harness.TARGETS, "slow", replace(harness.TARGETS["aries-rb"], npu_start_us=1000))
    assert kinds(parsed(with_cpu_middles(), tmp_path, "slow")).count("npu_body") == 1


def test_the_latency_counts_every_crossing(tmp_path, monkeypatch):
    monkeypatch.setitem(harness.TARGETS, "slower", replace(harness.TARGETS["aries-rb"], npu_start_us=3))
    quick, slower = (
        Built(with_cpu_middles(), tmp_path / name, name, count=4).package.figures for name in ("aries-rb", "slower")
    )
    assert slower.latency_ms - quick.latency_ms == pytest.approx(2 * 0.002) and slower.cycles == quick.cycles


@pytest.mark.slow
def test_the_summary_starts_with_the_commonest_reason(tmp_path):
    onnx.save(small_transformer(tokens=64, width=64), tmp_path / "model.onnx")
    options = "--model", tmp_path / "model.onnx", "--target-device", "regulus-ra", "--output", tmp_path / "model.mblt"
    title, first, *_ = npumake("parse", *options).splitlines()
    assert "100% of the MACs" in title and "multi-function unit" in first


@pytest.mark.parametrize("seed", seeds(range(COUNT)))
def test_a_random_graph_that_is_cut_at_random_tensors(tmp_path, seed, monkeypatch):
    """With a host so slow that every island with a layer pays. A CumSum over a new axis changes no value."""
    model, random, nodes = random_graph(seed), np.random.default_rng(seed), []
    for name, value in (("cut.axes", [0]), ("cut.axis", 0), ("cut.one", np.ones((1, 1), np.float32))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "cut.last"))
    for node in model.graph.node:
        nodes.append(node)
        if random.random() < 0.4:
            name, steps = node.output[0], [("Unsqueeze", "axes"), ("CumSum", "axis"), ("Squeeze", "axes")]
            steps += [("Unsqueeze", "last"), ("MatMul", "one"), ("Squeeze", "last")]
            names = [*(f"{name}.{number}" for number in range(len(steps))), name]
            node.output[0] = names[0]
            nodes += [
                onnx.helper.make_node(op, [before, f"cut.{constant}"], [after])
                for (op, constant), before, after in zip(steps, names, names[1:], strict=False)
            ]
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "cut", model.graph.input, model.graph.output, model.graph.initializer)
    )
    slow_host = {"host_gmacs_per_s": 1e-6, "npu_start_us": 0}
    monkeypatch.setitem(harness.TARGETS, "slow host", replace(harness.TARGETS["aries-rb"], **slow_host))
    settings = {"count": 8, "body": {"float_decode": False}}
    wide = Built(model, tmp_path / "wide", "slow host", quantization=ALL_WIDE, scheme="all", **settings)
    wide.assert_exact()
    assert sum(map(macs_of, wide.mblt.cpu_nodes)) <= sum(map(macs_of, wide.mblt.npu_nodes)) / 98
    assert wide.worst_db(wide.samples) > 40
    plain = Built(model, tmp_path / "plain", "slow host", quantization={"profile": "symmetric"}, **settings)
    assert plain.worst_db(plain.samples) > 8
    for built in (wide, plain):
        expected, exported = built.expected(built.samples), built.outputs(onnxruntime_of(built.export()), built.samples)
        assert min(sqnr(expected[name], exported[name]) for name in expected) > 8
