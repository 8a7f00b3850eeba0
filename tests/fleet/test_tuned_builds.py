"""The optional stages, and the analysis, from a manifest."""

import json

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image
from projects import EVERY_STAGE

from commands import npumake
from harness import onnxruntime_of, sqnr
from nets import Net, small_cnn
from npumake.package.mxq import load_mxq


@pytest.mark.slow
def test_a_budget_and_an_export_are_cached_stages_and_the_choice_can_be_pinned(empty):
    onnx.save(small_cnn(), empty / "net.onnx")
    run, files = onnxruntime_of(empty / "net.onnx"), sorted((empty / "calib").iterdir())
    (empty / "labels.csv").write_text(
        "".join(f"{f.name},{run({'image': np.load(f)})['logits'].argmax()}\n" for f in files)
    )
    quantization = {"weight_bits": 4, "budget": {"max_accuracy_drop": 0, "min_sqnr_db": 35}}
    keys = {"evaluation": {"labels": "labels.csv"}, "export": "qdq"}
    empty.manifest(compile={"quantization": quantization}, **keys)
    assert empty.build().keys() == EVERY_STAGE | {"tune", "export"}
    assert empty.stale() == {}
    sample = {"image": np.load(files[-1])}
    assert (
        sqnr(run(sample)["logits"], onnxruntime_of(empty / "build/net/aries-rb/model.qdq.onnx")(sample)["logits"]) > 30
    )
    found = load_mxq(empty / "build/net/aries-rb/model.mxq")
    measured = found.provenance["budget"]["measured"]
    assert (measured["samples"], measured["accuracy_drop"]) == (len(files) - 1, 0)  # The last is the evaluation's.

    pinned = yaml.safe_load(npumake("inspect", empty / "build/net/aries-rb/model.mxq", "--settings"))
    empty.manifest(compile=pinned)
    assert empty.build().keys() == {"mxq", "eval"}
    assert load_mxq(empty / "build/net/aries-rb/model.mxq").binaries[0].constants == found.binaries[0].constants
    assert not empty.has("build/net/aries-rb/tuning.npz")
    assert not empty.has("build/net/aries-rb/model.qdq.onnx")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"calibration": {"data": "calib", "labels": "l.csv"}}, "only an accuracy budget reads it"),
        ({"compile": {"quantization": {"budget": {"max_accuracy_drop": 1}}}}, "needs a metric and their labels"),
        ({"compile": {"quantization": {"overrides": [{"match": "a", "weight_bit": 4}]}}}, 'did you mean "weight_bits"'),
    ],
)
def test_what_cannot_work_is_refused_before_the_build(empty, keys, message):
    empty.manifest(**keys)
    assert message in npumake("build", cwd=empty.folder, status=2)


@pytest.mark.slow
def test_analyze_finds_the_noisy_layer_and_its_advice_helps(empty):
    net = Net()
    weights = net.weights(8, 3, 3, 3)
    weights[:2] = 0
    x = net.Relu(net.Conv(net.input("image", [1, 3, 16, 16]), weights, name="stem"))
    spiky = net.Pow(net.conv(x, 8, 4, name="$[b]spiky"), 5.0, out="fifth power")
    halves = net.Tanh(net.conv(spiky, 4, 2, 1), out="rough"), net.conv(x, 8, 2, name="fine", out="smooth")
    onnx.save(net.model(net.Concat(*halves, axis=1, out="y")), empty / "net.onnx")
    plain = {"mixed_precision": False, "range": "minmax"}
    empty.manifest(compile={"quantization": plain}, evaluation={"data": "calib"})

    before = json.loads(npumake("analyze", "net.yaml", "--json", cwd=empty.folder))
    layers = {row["name"]: row for row in before["layers"]}
    assert min(layers, key=lambda name: layers[name]["added_sqnr_db"]) == "$[b]spiky"
    assert [part["noisiest"][0]["name"] == "$[b]spiky" for part in before["body_outputs"]] == [True, False]
    assert (layers["stem"]["dead_channels"], layers["stem"]["channels"]) == (2, 8)
    assert layers["fine"]["accumulated_sqnr_db"] == pytest.approx(before["outputs"]["y"]["slices"]["smooth"], abs=0.1)
    assert Image.open(empty / "build/net/aries-rb/analysis.png").width > 1000

    advice = {"overrides": [{"match": ["fifth power"], "activation_bits": 16}]}
    (tried,) = (each for each in before["advice"] if yaml.safe_load(each["setting"] or "") == advice)
    empty.manifest(compile={"quantization": plain | advice}, evaluation={"data": "calib"})
    printed = npumake("analyze", "net.yaml", "--plot", "plot.svg", cwd=empty.folder)
    rough = next(float(line.split()[1]) for line in printed.splitlines() if line.split()[:1] == ["rough"])
    assert rough > before["outputs"]["y"]["slices"]["rough"] + 6
    empty.build()
    assert json.loads(empty.read("build/net/aries-rb/eval.json"))["min_sqnr_db"] == tried["after"]["min_sqnr_db"]
    assert "$[b]spiky" in printed
    assert "<svg" in (empty / "plot.svg").read_text()


@pytest.mark.slow
def test_analyze_asks_for_a_variant_and_works_after_a_failed_gate(empty):
    onnx.save(small_cnn(), empty / "net.onnx")
    empty.manifest(
        targets=["aries-rb", "regulus-rb"],
        matrix={"bits": {"w8": {}, "w4": {"compile": {"quantization": {"weight_bits": 4}}}}},
        evaluation={"data": "calib"},
        gates={"min_sqnr_db": 150, "min_npu_share": 1},
        compile={"body": {"inputs": [small_cnn().graph.node[1].output[0]]}},
    )
    assert "net-w4, net-w8" in npumake("analyze", "net.yaml", cwd=empty.folder, status=2)
    built = npumake("build", "--model", "net-w4", "--target", "aries-rb", cwd=empty.folder, status=1)
    worst = json.loads(empty.read("build/net-w4/aries-rb/eval.json"))["worst_samples"][0]
    named = f"{worst['name']} {worst['sqnr_db']:.1f} dB"
    assert f"Worst samples of net-w4/aries-rb: {named}" in built and "gate min_npu_share" in built
    printed = npumake("analyze", "net.yaml", "--model", "net-w4", cwd=empty.folder)
    assert named in printed and " W4" in printed and "set  compile: {quantization: {" in printed
