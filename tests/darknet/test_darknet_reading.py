"""The Darknet reader, on files as they are really saved, and on wrong ones."""

import math
import os
import re

import numpy as np
import pytest
from darknet_files import HEADERS, NET, V4, conv, head, image, imported, outputs, section, write_model
from PIL import Image

import npumake
from harness import sqnr
from npumake import api
from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.data.samples import Reader
from npumake.errors import NpumakeError, collected_warnings
from npumake.frontends import darknet
from npumake.frontends.darknet import to_onnx as lowering
from npumake.frontends.darknet.parsing import read_network
from npumake.frontends.source.source import source_of
from npumake.graph.bundled_preprocessing import with_bundled_preprocessing
from npumake.graph.session import Session
from npumake.package.mxq import load_mxq


def converted(cfg):
    graph = darknet.convert(source_of(cfg)).graph
    return graph.proto.SerializeToString(), {name: array.tobytes() for name, array in graph.weights.items()}


def test_the_layers_are_on_the_npu_and_the_decoding_is_the_tail(tmp_path):
    cfg = write_model(tmp_path)
    graph = imported(cfg, nms={"score_threshold": 0.3, "max_detections": 7})
    np.save(tmp_path / "sample.npy", image(graph))
    where = {"calib_data_path": tmp_path / "sample.npy", "target_device": "aries-rb", "output": tmp_path / "m.mxq"}
    npumake.compile(cfg, **where, model_options={"decode": True})
    package, expected = load_mxq(tmp_path / "m.mxq"), outputs(imported(cfg, decode=True))
    assert (package.entry_point.segment_names[0], [port.name for port in package.binaries[0].outputs]) == (
        "npu_body",
        ["conv_14", "conv_19"],
    )
    actual = npumake.load(tmp_path / "m.mxq").run({"data": image(graph)})
    assert [each.shape for each in actual.values()] == [(1, 960, 4), (1, 960, 3)]
    assert min(sqnr(expected[name], actual[name]) for name in expected) > 25
    rows = outputs(graph)["detections"]
    assert (
        rows.shape == (7, 6)
        and rows[0, 4] == pytest.approx(expected["scores"].max())
        and (np.diff(rows[:, 4]) <= 0).all()
    )
    assert outputs(imported(cfg, nms={"score_threshold": 1}))["detections"].shape == (0, 6)


def test_the_input_takes_another_size_and_batch(tmp_path):
    graph = imported(write_model(tmp_path), [2, 3, 64, 16], decode=True)
    assert [tensor.shape for tensor in graph.outputs] == [(2, 640, 4), (2, 640, 3)]


def test_the_rarer_layers_agree_with_the_direct_reading(tmp_path):
    """The import itself compares them."""
    layers = [
        conv(8, 3, "relu6", dilation=2, stride_x=2),
        conv(4, 1, "elu"),
        section("shortcut", from_="0,1", activation="leaky"),
        conv(8, 1, "tanh"),
        section("shortcut", from_=-2),
        section("avgpool"),
        conv(8, 1, "logistic", 0),
        section("scale_channels", from_=-3),
        section("sam", from_=0),
        section("upsample", stride=3, scale=0.5),
        section("maxpool", size=3, stride=2, padding=1),
        section("avg") + section("softmax", groups=1) + section("cost", type="sse"),
    ]
    (scores,) = outputs(imported(write_model(tmp_path, NET + "".join(layers)))).values()
    assert scores.shape == (1, 8, 1, 1) and scores.sum() == pytest.approx(1)


def test_a_wrong_lowering_fails_the_import(tmp_path, monkeypatch):
    monkeypatch.setitem(lowering._PLAIN_ACTIVATIONS, "mish", "HardSwish")
    with pytest.raises(NpumakeError, match=r'does not compute what a direct reading of its layers does: "conv_14"'):
        imported(write_model(tmp_path))


def test_the_same_model_however_it_was_saved(tmp_path):
    cfg, old = write_model(tmp_path), write_model(tmp_path / "old", header=16)
    clean = converted(cfg)
    assert converted(old) == clean
    variants = [
        V4.replace("\n", "\r\n").encode("utf-8-sig"),
        V4.replace("\n", "\r").encode(),
        V4.replace("=", " =\t").replace("[", "  [").upper().rstrip().encode(),
        ("# 检测\n; title\n" + V4.replace("\n", " # 注释\n")).encode("gbk"),
        V4.replace("convolutional", "conv").replace("[net]", "[network]").replace("40,24", "40,24,").encode(),
    ]
    for variant in variants:
        cfg.write_bytes(variant)
        with collected_warnings() as warnings:
            assert (converted(cfg), warnings) == (clean, [])
    cfg.write_text(V4.replace("activation=mish", "activation=mish\nactivation=relu"))
    with collected_warnings() as warnings:
        assert converted(cfg) == clean
    assert re.fullmatch(r"(?s)net.cfg:12: .*more than once.*", "".join(warnings))
    cfg.write_text(V4.replace("activation=mish", "activation=mish\nstrid=2").replace("batch=64", "letterbox=1"))
    with pytest.raises(NpumakeError, match=r'(?s)cfg:2: .*"letter_box"\?.*cfg:13: .*unknown key "strid".*"stride"\?'):
        converted(cfg)


def diou(one, other, exponent):
    one, other = one.reshape(2, 2) / [48, 32], other.reshape(2, 2) / [48, 32]
    shared = np.maximum(np.minimum(one[1], other[1]) - np.maximum(one[0], other[0]), 0).prod()
    union = (one[1] - one[0]).prod() + (other[1] - other[0]).prod() - shared
    diagonal = np.maximum(one[1], other[1]) - np.minimum(one[0], other[0])
    return shared / union - (np.square(one.mean(0) - other.mean(0)).sum() / np.square(diagonal).sum()) ** exponent


def test_the_cfgs_kind_of_nms_is_the_one_that_runs(tmp_path):
    cfg = write_model(tmp_path, NET + conv(8, stride=8) + head("2,3", nms_kind="diounms", beta_nms=0.8))
    decoded, expected = outputs(imported(cfg, decode=True)), []
    boxes, scores = decoded["boxes"][0], decoded["scores"][0]
    for row, label in sorted(np.argwhere(scores > 0.25).tolist(), key=lambda at: -scores[*at]):
        if all(diou(boxes[row], np.array(kept[:4]), 0.8) <= 0.45 for kept in expected if kept[5] == label):
            expected.append([*boxes[row], scores[row, label], label])
    np.testing.assert_allclose(outputs(imported(cfg, nms=True))["detections"], expected, atol=1e-4)
    assert outputs(imported(cfg, nms={"score_threshold": 1}))["detections"].shape == (0, 6)
    cfg.write_text(cfg.read_text().replace("diounms", "default"))
    assert 5 < len(outputs(imported(cfg, nms=True))["detections"]) < len(expected)
    cfg.write_text(cfg.read_text().replace("default", "cornersnms"))
    with pytest.raises(NpumakeError, match="nms_kind=cornersnms, which npumake lacks"):
        imported(cfg, nms=True)


def test_every_fault_of_a_cfg_is_listed_with_its_line(tmp_path):
    faults = {
        "[lstm]": section("lstm"),
        "xnor=1": conv(8, xnor=1, binary=0),
        "activation=chelu": conv(8, 3, "chelu"),
        "layers=99": section("route", layers=99),
        "weights_type=per_channel": section("shortcut", from_=0, weights_type="per_channel"),
        "classes=3": section("route", layers=0) + head("0"),
        "size=three": section("route", layers=0) + conv(8, "three"),
        "groups=3": section("route", layers=0) + conv(9, groups=3),
        "layers=-1,0": section("route", layers=0) + section("maxpool", stride=2) + section("route", layers="-1,0"),
    }
    text = NET + conv(8) + "".join(faults.values())
    (tmp_path / "net.cfg").write_text(text)
    with pytest.raises(NpumakeError) as caught:
        imported(tmp_path / "net.cfg")
    lines = [int(line) for line in re.findall(r"net\.cfg:(\d+): ", str(caught.value))]
    assert [text.splitlines()[line - 1] for line in lines] == list(faults)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-4], r"net.weights: has .* 4 are missing, from conv_19 \(line \d+\) on"),
        (lambda data: data[:5], r"net.weights: has 5 bytes.*from conv_0"),
        (lambda data: data + b"\0", r"net.weights: has .* 1 are left over"),
        (lambda data: HEADERS[16] + data[16:], r"a header of 16: 4 are left over"),
        (lambda data: data[:-4] + b"\xff" * 4, r"net.weights: holds NaN.* in conv_19"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", r"net.weights: is a Git LFS pointer"),
    ],
)
def test_wrong_weights_are_named(tmp_path, change, message):
    weights = write_model(tmp_path).with_suffix(".weights")
    weights.write_bytes(change(weights.read_bytes()))
    with pytest.raises(NpumakeError, match=message):
        imported(tmp_path / "net.cfg")


def test_wrong_files_and_options_are_named(tmp_path):
    cfg = write_model(tmp_path)
    for arguments, message in [
        ({"weights": tmp_path / "absent.weights"}, r"absent.weights: is missing"),
        ({"shape": [1, 1, 32, 32]}, r"give \[1, 3, HEIGHT, WIDTH\]"),
        ({"shape": [1, 3, 30, 30]}, r"multiples of the total stride"),
        ({"shape": [2, 3, 32, 32], "nms": True}, r"nms takes one image"),
    ]:
        with pytest.raises(NpumakeError, match=message):
            imported(cfg, **arguments)
    with pytest.raises(NpumakeError, match=r"net.weights: is not a Darknet .cfg"):
        api.import_model(cfg.with_suffix(".weights"), {}, "darknet", 1)
    with pytest.raises(NpumakeError, match=r"it has no \[yolo\] layer"):
        imported(write_model(tmp_path, NET + conv(8)), decode=True)


def mutated(random, lines):
    lines, odd = list(lines), ["0", "-1", "1", "2", "3", "7", "255", "1e9", "65536", "0.5", "nan", "", "1,1", "x", "²"]
    for at in random.integers(len(lines) - 2, size=random.integers(1, 3)):
        other = lines[random.integers(len(lines))]
        changes = [[], [lines[at], other], [lines[at][: random.integers(8)]]]
        changes += [[f"{each.partition('=')[0]}={random.choice(odd)}"] for each in (lines[at], lines[at], other)]
        lines[at : at + 1] = changes[random.integers(len(changes))]
    return "\n".join(lines)


def test_a_mutated_cfg_is_refused_by_name_or_read_right(tmp_path):
    """Past `convert`, an exception would be reported as the converter's refusal, and so hidden."""
    random, lines, read = np.random.default_rng(0), V4.split("\n")[:-1], 0
    for _ in range(int(os.environ.get("NPUMAKE_FUZZ_CASES", 100))):
        with collected_warnings():
            try:
                (tmp_path / "net.cfg").write_text(text := mutated(random, filter(None, lines)))
                if max(math.prod(each.size) for each in read_network(source_of(tmp_path / "net.cfg")).layers) > 1e5:
                    continue
            except NpumakeError as error:
                assert str(error).startswith(str(tmp_path / "net.cfg")) and "\n  " in str(error)
                continue
            result = darknet.convert(source_of(write_model(tmp_path, text)))
        feeds, read = {"data": image(result.graph)}, read + 1
        actual = Session(result.graph, optimize=False).run(feeds)
        assert all(sqnr(array, actual[name]) > 60 for name, array in result.reference.run(feeds).items()), text
    assert read > 10


@pytest.mark.parametrize(("keys", "corner"), [("channels=3", 1), ("channels=1\nletter_box=1", 128 / 255)])
def test_photos_are_prepared_as_darknet_does(tmp_path, keys, corner):
    graph = imported(write_model(tmp_path, NET.replace("channels=3", keys) + conv(4)))
    Image.new("RGB", (20, 50), "white").save(tmp_path / "white.png")
    reader = Reader(graph, with_bundled_preprocessing(Settings(), graph.metadata))
    x = reader.prepare(*reader.samples(Data((tmp_path / "white.png",)))).tensors["data"]
    assert (x[0, 0, 0, 0], x[0, 0, 16, 24]) == pytest.approx((corner, 1))
