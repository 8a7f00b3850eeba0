"""The Darknet import beside OpenCV's reader, and the real networks."""

import subprocess
import sys

import numpy as np
import pytest
from darknet_files import NET, V4, conv, head, image, imported, outputs, write_model

from harness import sqnr
from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.settings import Settings
from npumake.errors import collected_warnings
from npumake.package.mxq import load_mxq

pytestmark = pytest.mark.slow
SCALED = NET + conv(8, stride=2) + head("0,1", "logistic", new_coords=1, scale_x_y=2)
LEAST_DB = 60
"""OpenCV adds 1e-6 to the variance, where Darknet adds 1e-5."""


@pytest.fixture(scope="module")
def cv2():
    return pytest.importorskip("cv2")


def opencv(cv2, cfg, x, names):
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
    net.setInput(x)
    return net.forward(names)


def assert_heads_agree(cv2, cfg):
    actual = outputs(graph := imported(cfg))
    for name, expected in zip(actual, opencv(cv2, cfg, image(graph), list(actual)), strict=True):
        assert sqnr(expected, actual[name]) > LEAST_DB


def test_generated_heads(cv2, tmp_path):
    assert_heads_agree(cv2, write_model(tmp_path, header=16))


def test_real_heads(cv2, shared):
    assert_heads_agree(cv2, shared / "models/darknet/yolo-fastest-1.1.cfg")


@pytest.mark.parametrize(("text", "names"), [(V4, ["yolo_15", "yolo_20"]), (SCALED, ["yolo_2"])], ids=["v4", "scaled"])
def test_boxes_scores_and_detections(cv2, tmp_path, text, names):
    cfg = write_model(tmp_path, text.replace("[yolo]", "[yolo]\nthresh=0"))  # Else OpenCV zeroes low scores.
    decoded, nms = outputs(graph := imported(cfg, decode=True)), imported(cfg, nms={"max_detections": 5000})
    rows, (boxes, scores) = (
        np.concatenate(opencv(cv2, cfg, image(graph), names)),
        (decoded[n][0] for n in ("boxes", "scores")),
    )
    centres, sizes = rows[:, :2] * [48, 32], rows[:, 2:4] * [48, 32]
    assert sqnr(np.hstack([centres - sizes / 2, centres + sizes / 2]), boxes) > LEAST_DB
    assert sqnr(rows[:, 5:], scores) > LEAST_DB
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    expected = [
        [*boxes[row], scores[row, label], label]
        for label in range(3)
        for row in cv2.dnn.NMSBoxes(rectangles.tolist(), scores[:, label].tolist(), 0.25, 0.45)
    ]
    assert 10 < len(expected) < (scores > 0.25).sum()
    np.testing.assert_allclose(outputs(nms)["detections"], sorted(expected, key=lambda row: -row[4]), atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("least_score", [0.25, 0.005])
def test_yolo_fastest_keeps_its_map(shared, least_score):
    coco, settings, options = shared / "data/coco", Settings(), {"nms": {"score_threshold": least_score}}
    with collected_warnings():
        mblt = api.parse(shared / "models/darknet/yolo-fastest-1.1.cfg", "aries-rb", None, {}, settings, 2, options)
        package = api.build_package(
            mblt, api.calibrate(mblt.graph, settings, Data((coco / "calib",)), False, 2), settings
        )
        evaluation = Evaluation(Data((coco / "eval",)), False, "map50", coco / "eval_labels")
        metric = api.evaluate(mblt, package, settings, evaluation, 2).metric.score
    print(metric)
    assert package.figures.npu_mac_share == 1 and metric.float_model > 25 and metric.drop < 1.5


@pytest.mark.long
@pytest.mark.parametrize(("name", "size"), [("yolov3-tiny", 416), ("yolov3", 608)])
def test_yolov3_compiles_and_runs_in_4_gib(cv2, shared, tmp_path, name, size):
    cfg = write_model(tmp_path, (shared / f"models/darknet/{name}.cfg").read_text())
    assert cfg.with_suffix(".weights").stat().st_size == {"yolov3": 248_007_048, "yolov3-tiny": 35_434_956}[name]
    samples = np.random.default_rng(0).random((3, 1, 3, size, size), np.float32)
    for number, sample in enumerate(samples):
        np.save(tmp_path / f"{number}.npy", sample)
    script = """if True:
        import resource, numpy as np, npumake
        samples = ["0.npy", "1.npy"]
        npumake.compile("net.cfg", calib_data_path=samples, target_device="aries-rb", output="m.mxq", threads=2)
        np.savez("heads.npz", **npumake.load("m.mxq").run({"data": np.load("2.npy")}))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    peak_kib = int(
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    )
    with np.load(tmp_path / "heads.npz") as heads:
        least_db = min(map(sqnr, opencv(cv2, cfg, samples[2], list(heads)), heads.values()))
    print(f"{peak_kib / 2**20:.2f} GiB, {least_db:.1f} dB")
    assert peak_kib < 4 * 2**20 and least_db > 25 and load_mxq(tmp_path / "m.mxq").figures.npu_mac_share == 1
