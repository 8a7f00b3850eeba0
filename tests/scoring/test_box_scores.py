"""mAP of known detections, in every form that a model ending in NMS gives them."""

import numpy as np
import onnx
import pytest
from PIL import Image

from nets import Net
from npumake import NpumakeError, api
from npumake.config.data import Data, Evaluation, Function
from npumake.config.preprocessing import LetterboxStep, NormalizeStep
from npumake.config.settings import Settings
from npumake.errors import collected_warnings
from npumake.evaluate.compare import score_outputs
from npumake.evaluate.detection.readings import choose_reading

ROWS = np.array([[10.5, 20.5, 30.5, 45.5, 0.9, 2], [3.5, 4.5, 50.5, 60.5, 0.4, 0], [40.5, 8.5, 44.5, 9.5, 0.3, 17]])
BOXES, SCORES, CLASSES, ZEROS = ROWS[:, :4], ROWS[:, 4], ROWS[:, 5], np.zeros(3)
PADDED = np.vstack([ROWS, [[5, 5, 9, 9, 0.2, 1]]])[None]
FORMS = {
    "ultralytics": {"output0": np.vstack([ROWS, np.zeros((5, 6))])[None]},
    "paddle": {"boxes": np.column_stack([CLASSES, SCORES, BOXES]), "count": np.array([3])},
    "yolov7": {"output": np.column_stack([ZEROS, BOXES, CLASSES, SCORES])},
    "yolo-nas": {"flat": np.column_stack([ZEROS, ROWS])},
    "mmdeploy": {"dets": ROWS[None, :, :5], "labels": CLASSES[None].astype(int)},
    "torchvision": {"boxes": BOXES, "labels": CLASSES.astype(int), "scores": SCORES},
    "tensorrt": {"n": np.array([[3]]), "b": PADDED[..., :4], "s": PADDED[..., 4], "c": PADDED[..., 5]},
    "pinto": {"score": SCORES[:, None], "batchno_classid_x1y1x2y2": np.column_stack([ZEROS, CLASSES, BOXES])},
    "pinto-yx": {"s": SCORES[:, None], "b_c_y1x1y2x2": np.column_stack([ZEROS, CLASSES, BOXES[:, [1, 0, 3, 2]]])},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_is_read(form):
    outputs = FORMS[form]
    nothing = {name: np.zeros_like(array) for name, array in outputs.items()}
    reading = choose_reading(list(outputs), 1, [nothing] * 9 + [outputs])
    np.testing.assert_array_equal(reading.rows(outputs), ROWS)
    assert reading.rows(nothing).shape == (0, 6)


@pytest.mark.parametrize(
    ("outputs", "said"),
    [
        ({"head": np.ones((1, 3549, 85))}, r'(?s)"head" \[1, 3549, 85\] are not detections.*postprocess'),
        ({"one_class_head": np.random.default_rng(0).random((1, 50, 6)) * 9}, "are not detections"),
        ({"fractions": BOXES / 64, "scores": SCORES, "classes": CLASSES}, "corners in pixels"),
        ({"boxes": BOXES, "a": np.ones(3), "b": np.ones(3)}, "could be read in two ways"),
        ({"rows": np.zeros((0, 6))}, "detects nothing"),
    ],
)
def test_no_form_is_guessed(outputs, said):
    with pytest.raises(NpumakeError, match=said):
        choose_reading(list(outputs), 1, [outputs])


@pytest.fixture
def score(tmp_path):
    """Two photos, 200 by 100, each with one object. In the input they are at [16, 24, 48, 40]."""
    net = Net()
    onnx.save(net.model(net.Relu(net.input("image", [1, 3, 64, 64]), out="rows")), tmp_path / "model.onnx")
    graph = api.import_model(tmp_path / "model.onnx", {}, None, 1)
    for name in "ab":
        Image.new("RGB", (200, 100)).save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.txt").write_text("1 0.5 0.5 0.5 0.5\n")

    def scores(*photos, code="def rows(outputs):\n    return outputs['rows']\n"):
        (tmp_path / "mine.py").write_text(code)
        evaluation = Evaluation(Data((tmp_path,)), metric="map", postprocess=Function(tmp_path / "mine.py", "rows"))
        settings = Settings(preprocessing=[LetterboxStep(64, 64), NormalizeStep()])
        with collected_warnings():
            return score_outputs(graph, settings, evaluation, [{"rows": np.array(rows)} for rows in photos])

    return scores


HIT = [16, 24, 48, 40, 0.8, 1]


@pytest.mark.parametrize(
    ("first", "second", "map50", "map50_95"),
    [
        ([HIT], [HIT], 100, 100),
        ([], [], 0, 0),
        ([HIT], [], 5100 / 101, 5100 / 101),  # COCO samples recall at 101 points.
        ([HIT], [[16, 24, 48, 40, 0.8, 0]], 5100 / 101, 5100 / 101),
        ([HIT, [0, 16, 8, 24, 0.9, 1]], [HIT], 200 / 3, 200 / 3),
        ([HIT, [0, 16, 8, 24, 0.1, 1]], [HIT], 100, 100),
        ([[16, 24, 39, 40, 0.8, 1]], [[16, 24, 39, 40, 0.8, 1]], 100, 50),  # An overlap of 0.72 passes 5 of 10 levels.
    ],
)
def test_scores_of_known_detections(score, first, second, map50, map50_95):
    assert score(first, second) == pytest.approx({"mAP50": map50, "mAP50-95": map50_95})


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def rows(outputs):\n    return outputs['boxes']\n", r"mine\.py:2: KeyError: 'boxes'"),
        ("import numpy\ndef rows(outputs:\n", r"mine\.py:2: SyntaxError"),
        ("import sys\nsys.exit(0)\n", r"mine\.py:2: SystemExit"),
        ("def row(outputs): pass\n", r'(?s)has no function "rows".*did you mean "row"'),
        ("def rows(): pass\n", r"have it take \(outputs\)"),
        ("def rows(outputs): pass\n", "returned a NoneType"),
        ("def rows(outputs): return [[1, 2, 3, 4, 1]]\n", r"returned the shape \[1, 5\]"),
        ("def rows(outputs): return [[1, 2, 3, 4, 1, 0.7]]\n", "returned the class 0.7"),
    ],
)
def test_a_fault_in_the_users_function_is_placed(score, code, said):
    with pytest.raises(NpumakeError, match=said):
        score([HIT], [HIT], code=code)
