"""Where the body lies, and what the report says of it."""

import itertools
import json

import numpy as np
import onnx
import pytest

from commands import npumake
from harness import Built, parsed
from nets import Net, write_samples
from npumake import api, load
from npumake.errors import ConfigError
from npumake.lowering.registry import macs_of


def interrupted(widths=(4, 32, 8)):
    """Three stretches of convolutions, with a Round between each two."""
    net = Net()
    x, channels = net.input("x", [1, 3, 8, 8]), 3
    for n, width in enumerate(widths):
        x = net.Round(x, name=f"round{n}", out=f"rounded{n}") if n else x
        x = net.Relu(net.conv(x, channels, width, name=f"first{n}"), name=f"relu{n}", out=f"inner{n}")
        x, channels = net.conv(x, width, width, name=f"second{n}", out=f"end{n}"), width
    return net.model(x)


def detector():
    net = Net()
    x = net.Relu(net.conv(net.input("x", [1, 3, 8, 8]), 3, 16, name="backbone"))
    heads = [net.Reshape(net.conv(x, 16, 6, 1, strides=[step] * 2), [1, 6, -1]) for step in (1, 2)]
    rows = net.Transpose(net.Concat(*heads, axis=2), perm=[0, 2, 1])
    centres, sizes, scores = net.Split(rows, [2, 2, 2], axis=2, outputs=3)
    centres = net.Add(centres, np.arange(160.0).reshape(1, 80, 2), name="grid")
    boxes = net.Concat(centres, net.Exp(sizes, name="exp"), axis=2)
    by_class = net.Transpose(net.Sigmoid(scores), perm=[0, 2, 1])
    return net.model(net.NonMaxSuppression(boxes, by_class, [5], [0.5], [0.6], center_point_box=1, out="kept"))


def test_the_report_of_a_split(tmp_path):
    report = api.report_partition(parsed(interrupted(), tmp_path, cpu_offload=False)).to_json()
    nodes, (head, body, tail) = {node["name"]: node for node in report["nodes"]}, report["segments"]
    assert [name for name, node in nodes.items() if node["device"] == "npu"] == ["first1", "relu1", "second1"]
    assert (head["kind"], tail["kind"]) == ("cpu_head", "cpu_tail")
    assert body["shapes"] == {"rounded1": [1, 4, 8, 8], "end1": [1, 32, 8, 8]}
    per_pixel = {"head": 9 * (3 * 4 + 4 * 4), "body": 9 * (4 * 32 + 32 * 32), "tail": 9 * (32 * 8 + 8 * 8)}
    assert report["npu_mac_share"] == pytest.approx(per_pixel["body"] / sum(per_pixel.values()))
    assert report["npu_weight_share"] == pytest.approx(report["npu_mac_share"], abs=0.01)
    assert [nodes[name]["reasons"][0]["blocked_by"] for name in ("first0", "second2")] == ["round1", "round2"]
    gains = [(each["name"], each["macs_gained"]) for each in report["blockers"]]
    assert gains == [("round2", 64 * per_pixel["tail"]), ("round1", 64 * per_pixel["head"])]
    for phrase in ("is small", "starts late", "ends early", "4 convolution(s) are outside"):
        assert [each for each in report["warnings"] if phrase in each]
    assert report["detector"] is None


@pytest.mark.parametrize("seed", range(12))
def test_no_convex_subgraph_has_more_macs(tmp_path, seed):
    net = Net(seed=seed)
    tensors = [net.input("x", [1, 2, 6, 6])]
    for _ in range(10):
        a, b = net.random.choice(tensors[-4:], 2).tolist()
        size = int(net.random.choice([1, 3, 5]))
        make = net.random.choice(3, p=[0.5, 0.25, 0.25]) if len(tensors) > 1 else 0
        tensors.append(net.conv(a, 2, 2, size) if make == 0 else net.Round(a) if make == 1 else net.Add(a, b))
    mblt = parsed(net.model(*tensors[1:]), tmp_path)
    graph = mblt.graph

    def is_convex(nodes):
        return graph.ancestors(nodes) & graph.descendants(nodes) == set(nodes)

    candidates = [node for node in graph.nodes if node.op != "Round"]
    subsets = (each for size in range(1, 11) for each in itertools.combinations(candidates, size))
    assert is_convex(mblt.body.nodes)
    assert sum(map(macs_of, mblt.body.nodes)) == max(sum(map(macs_of, each)) for each in subsets if is_convex(each))


def test_decoding_stays_in_float_and_the_report_says_so(tmp_path):
    built = Built(detector(), tmp_path)
    report = api.report_partition(built.mblt).to_json()
    nodes = {node["name"]: node for node in report["nodes"]}
    assert [nodes[name]["reasons"][0]["rule"] for name in ("grid", "exp")] == ["kept in float"] * 2
    verdict = report["detector"]
    assert (
        verdict["backbone_in_body"] is verdict["head_in_body"] is verdict["only_pre_and_postprocessing_outside"] is True
    )
    assert (report["npu_mac_share"], report["warnings"]) == (1, [])
    assert built.run(built.unseen[0])["kept"].shape[1] == 3
    assert "Exp" in {node.op for node in parsed(detector(), tmp_path, body={"float_decode": False}).body.nodes}


def test_users_can_name_the_bodys_ends(tmp_path):
    mblt = parsed(interrupted(), tmp_path, body={"inputs": ["inner2"], "outputs": ["end2"]})
    assert [node.name for node in mblt.body.nodes] == ["second2"]
    with pytest.raises(ConfigError, match='did you mean "inner2"'):
        parsed(interrupted(), tmp_path, body={"inputs": ["iner2"]})
    with pytest.raises(ConfigError, match="cannot be one of the body's"):
        parsed(interrupted(), tmp_path, body={"inputs": ["inner0"], "outputs": ["end2"]})


@pytest.mark.slow
def test_parse_and_quantize_are_the_halves_of_compile(tmp_path):
    onnx.save(interrupted(), tmp_path / "m.onnx")
    source = "--model", "m.onnx", "--target-device", "regulus-ra", "--no-cpu-offload"
    data = "--calib-data-path", write_samples(tmp_path / "calib", shape=(1, 3, 8, 8))
    printed = npumake("parse", *source, "--output", "m.mblt", cwd=tmp_path)
    for part in ("rounded1 [1, 4, 8, 8]", "end1 [1, 32, 8, 8]", '"round2" (Round)', "remedy", "offload is off"):
        assert part in printed
    npumake("quantize", "--mblt", "m.mblt", *data, "--output", "halves.mxq", cwd=tmp_path)
    assert "rounded1  float32 [1, 4, 8, 8]" in npumake("compile", *source, *data, "--output", "whole.mxq", cwd=tmp_path)
    assert (tmp_path / "halves.mxq").read_bytes() == (tmp_path / "whole.mxq").read_bytes()
    assert list(load(tmp_path / "whole.mxq").run({"rounded1": np.ones((1, 4, 8, 8))})) == ["end1"]


def test_ops_follows_the_target():
    big, small = (
        json.loads(npumake("ops", "--target", name, "--json"))["operators"] for name in ("aries-rb", "regulus-ra")
    )
    assert big.keys() - small.keys() == {"Softmax", "LayerNormalization", "RMSNormalization"}
    assert big["Conv"] != small["Conv"]
