"""Metrics from manifest to eval.json, and what makes a build score again."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from commands import npumake
from nets import Net, small_cnn, write_samples
from npumake import ConfigError, NpumakeError, api
from npumake.errors import collected_warnings
from npumake.fleet.keys.digests import Digests
from npumake.fleet.manifest.reader import read_manifest
from npumake.fleet.plan import BuildRequest, plan

CELLS = np.array([(x, y, x + 8, y + 8) for y in range(0, 32, 8) for x in range(0, 32, 8)], np.float32)
RAW_HEAD = """
import numpy as np

def boxes(outputs):
    scores = outputs["head"][0]
    return [(8 * x, 8 * y, 8 * x + 8, 8 * y + 8, scores[c, y, x], c) for c, y, x in np.argwhere(scores > 0.5)]
"""


def write_manifest(folder, name, **keys):
    keys = {"model": f"{name}.onnx", "targets": ["regulus-rb"], "calibration": {"data": "data"}} | keys
    (folder / f"{name}.yaml").write_text(json.dumps(keys, indent=1))
    return folder / f"{name}.yaml"


def detector(nms):
    """Scores each cell of a 4 by 4 grid by its mean red, green and blue, which are the three classes."""
    net = Net()
    weights = np.eye(3)[:, :, None, None] * np.full((2, 2), 0.25)
    pooled = net.AveragePool(net.input("image", [1, 3, 32, 32]), kernel_shape=[4, 4], strides=[4, 4])
    head = net.Conv(pooled, weights, strides=[2, 2], out="head")
    if not nms:
        return net.model(head)
    scores = net.Reshape(head, [1, 3, 16])
    kept = net.NonMaxSuppression(CELLS[None], scores, [16], [0.5], [0.5])
    boxes = net.Gather(CELLS, net.Gather(kept, 2, axis=1), out="boxes")
    return net.model(boxes, net.Gather(kept, 1, axis=1, out="labels"), net.GatherND(scores, kept, out="scores"))


def write_squares(folder):
    """A coloured square in each photo, labelled both ways. The last is labelled as the wrong class."""
    folder.mkdir()
    images, annotations = [], []
    for number in range(6):
        photo, (left, top) = Image.new("RGB", (64, 48)), 2 * CELLS[2 * number, :2].astype(int)
        photo.paste(tuple(np.roll([220, 0, 0], number).tolist()), (left, top, left + 16, top + 16))
        photo.save(folder / f"{number}.png")
        label = number % 3 if number < 5 else 3
        (folder / f"{number}.txt").write_text(f"{label} {(left + 8) / 64} {(top + 8) / 48} 0.25 {1 / 3}\n")
        images.append({"id": number, "file_name": f"{number}.png", "width": 64, "height": 48})
        annotations.append({"image_id": number, "category_id": 10 * label + 1, "bbox": [int(left), int(top), 16, 16]})
    kinds = [{"id": each} for each in (1, 11, 21, 31)]
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations, "categories": kinds}))


def built(folder):
    npumake("build", *sorted(folder.glob("*.yaml")), cwd=folder)
    steps = json.loads((folder / "build/report.json").read_text())["steps"]
    return {(step["model"], step["stage"]): step["reason"] for step in steps if step["status"] == "built"}


def metric_of(folder, name):
    return json.loads((folder / "build" / name / "regulus-rb/eval.json").read_text())["metric"]


def evaluated(file):
    manifest = read_manifest(file)
    settings = manifest.settings
    with collected_warnings():
        mblt = api.parse(manifest.source.model, "regulus-rb", None, {}, settings, 1)
        statistics = api.calibrate(mblt.graph, settings, manifest.calibration, manifest.evaluation.held_out, 1)
        result = api.evaluate(mblt, api.build_package(mblt, statistics, settings), settings, manifest.evaluation, 2)
    if result.metric_error:
        raise NpumakeError(result.metric_error)
    return statistics, result.to_data()


@pytest.mark.slow
def test_detectors_are_scored_and_their_code_and_labels_are_keyed(tmp_path):
    write_squares(tmp_path / "data")
    (tmp_path / "head.py").write_text(RAW_HEAD)
    steps = [{"op": "letterbox", "height": 32, "width": 32, "align": "top_left", "pad_value": 0}]
    common = {"compile": {"preprocessing": [*steps, {"op": "normalize", "divide": 255}]}}
    for name, given in {"nms": {"labels": "data/coco.json"}, "raw": {"postprocess": "head.py:boxes"}}.items():
        onnx.save(detector(name == "nms"), tmp_path / f"{name}.onnx")
        evaluation = {"data": "data", "metric": "map"} | given
        write_manifest(tmp_path, name, evaluation=evaluation, gates={"max_accuracy_drop": 15}, **common)
    built(tmp_path)
    for name in ("nms", "raw"):
        metric = metric_of(tmp_path, name)
        assert metric["name"] == "mAP50-95"
        assert 60 < metric["float"] <= 75  # One class of four is never found.
        assert metric["quantized"] >= 60

    (tmp_path / "head.py").write_text(RAW_HEAD.replace("> 0.5", "> 0.6"))
    (tmp_path / "data/coco.json").write_text(
        (tmp_path / "data/coco.json").read_text().replace('y_id": 31', 'y_id": 21')
    )
    (tmp_path / "data/0.txt").unlink()
    again = built(tmp_path)
    assert again.keys() == {("nms", "eval"), ("raw", "eval")}
    assert "postprocess file" in again["raw", "eval"]
    assert "label file of evaluation sample 0.png" in again["raw", "eval"]
    assert metric_of(tmp_path, "raw")["float"] < 70 and metric_of(tmp_path, "nms")["float"] == 100

    (tmp_path / "head.py").write_text(RAW_HEAD.replace("x], c)", "x], c + 4)"))
    with pytest.raises(NpumakeError, match=r"(?s)near chance.*mAP50 of only 0\.00.*background class"):
        evaluated(tmp_path / "raw.yaml")


@pytest.fixture
def classifier(tmp_path):
    onnx.save(small_cnn(), tmp_path / "net.onnx")
    write_samples(tmp_path / "data", 20)
    return tmp_path


@pytest.mark.slow
def test_a_users_metric_is_gated_and_keyed(classifier):
    code = "def count(outputs, files, _):\n    return len(outputs) * outputs[0]['logits'].size + (files[0] < files[1])"
    (classifier / "mine.py").write_text(code)
    write_manifest(classifier, "net", evaluation={"metric": "mine.py:count"}, gates={"max_accuracy_drop": 0})
    built(classifier)
    assert (metric_of(classifier, "net")["name"], metric_of(classifier, "net")["quantized"]) == ("count", 2 * 10 + 1)
    (classifier / "mine.py").write_text("scores = [5, 9]\ndef count(outputs, files, labels):\n    return scores.pop()")
    assert "accuracy dropped by 4.00" in npumake("build", "net.yaml", cwd=classifier, status=1)


def test_labels_under_a_linked_folder_are_keyed(classifier):
    for folder in ("labels", "elsewhere"):
        (classifier / folder).mkdir()
    (classifier / "labels/part").symlink_to("../elsewhere")
    (classifier / "elsewhere/circle").symlink_to("../labels")
    (classifier / "mine.py").write_text("def score(outputs, files, labels):\n    return 1")
    manifest = write_manifest(classifier, "net", evaluation={"metric": "mine.py:score", "labels": "labels"})
    keys = set()
    for label in "12":
        (classifier / "elsewhere/a.txt").write_text(label)
        keys.add(plan(BuildRequest([manifest]), Digests()).steps[-1].key)
    assert len(keys) == 2


def test_a_users_metric_must_give_a_number(classifier):
    (classifier / "mine.py").write_text("def score(outputs, files, labels):\n    return float('nan')")
    with pytest.raises(NpumakeError, match=r"mine\.py:score: returned nan"):
        evaluated(write_manifest(classifier, "net", evaluation={"metric": "mine.py:score"}))


def test_top1_is_scored_on_the_held_out_tenth(classifier):
    session, files = onnxruntime.InferenceSession(classifier / "net.onnx"), sorted((classifier / "data").iterdir())
    best = {file.name: session.run(None, {"image": np.load(file)})[0].argmax() for file in files}
    manifest = write_manifest(classifier, "net", evaluation={"labels": "labels.csv"})

    def labelled(label):
        (classifier / "labels.csv").write_text("".join(f"{name},{label(each)}\n" for name, each in best.items()))
        return evaluated(manifest)

    statistics, result = labelled(lambda each: each)
    assert (statistics.samples, result["samples"], result["metric"]["float"]) == (18, 2, 100)
    with pytest.raises(NpumakeError, match=r"(?s)labels\.csv: the float model scores near chance.*background class"):
        labelled(lambda each: (each + 1) % 10)
    with pytest.raises(NpumakeError, match=r"classes 0 to 9, but there are the labels 10 \(\d+\.npy\)"):
        labelled(lambda each: 10)


@pytest.mark.parametrize(
    ("evaluation", "said"),
    [
        ({"metric": "mAP"}, 'did you mean "map"'),
        ({"metric": "mine.py"}, "names no function"),
        ({"postprocess": "mine.py:"}, "names no function"),
        ({"metric": "top1", "postprocess": "mine.py:boxes"}, "top1 has no use for it"),
    ],
)
def test_a_wrong_metric_is_placed(tmp_path, evaluation, said):
    with pytest.raises(ConfigError, match=rf"(?s)net\.yaml:\d+: evaluation\..*{said}"):
        read_manifest(write_manifest(tmp_path, "net", evaluation=evaluation))
