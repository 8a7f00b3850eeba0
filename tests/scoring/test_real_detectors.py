"""YOLOX-nano on COCO photos, as a raw head and with NMS inside."""

from pathlib import Path

import pytest

from npumake import api
from npumake.config.data import Data, Evaluation, Function
from npumake.errors import collected_warnings
from reference import MODELS

EXAMPLE = Function(Path(__file__).parents[2] / "examples/yolox_postprocess.py", "detections")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "postprocess", "expected"), [("yolox_nano_416", EXAMPLE, 48.85), ("yolox_nano_416_nms", None, 47.56)]
)
def test_map50(shared, name, postprocess, expected):
    """`expected` is pycocotools' figure for the float model. The NMS model drops scores that the example keeps."""
    model = MODELS[name]
    settings = api.read_options(None, {"preprocessing": model.preprocessing}, None)
    evaluation = Evaluation(
        Data((model.samples("eval"),)), False, "map50", shared / "data/coco/eval_labels", postprocess
    )
    with collected_warnings():
        mblt = api.parse(model.file, "aries-rb", None, {}, settings, 2)
        statistics = api.calibrate(mblt.graph, settings, Data((model.samples("calib"),)), False, 2)
        metric = api.evaluate(mblt, api.build_package(mblt, statistics, settings), settings, evaluation, 2).metric
    assert metric.score.float_model == pytest.approx(expected, abs=0.1)
    assert metric.score.drop < 1
