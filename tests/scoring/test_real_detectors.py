"""YOLOX-nano on COCO photos, as a raw head and with NMS inside."""

from pathlib import Path

import pytest

from npumake import api
from npumake.config.data import Data, Evaluation, Function
from npumake.data.samples import Reader
from npumake.errors import collected_warnings
from npumake.evaluate.compare import score_outputs
from npumake.graph.session import Session
from reference import MODELS

EXAMPLE = Function(Path(__file__).parents[2] / "examples/yolox_postprocess.py", "detections")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "postprocess", "expected"),
    [pytest.param("yolox_nano_416", EXAMPLE, 48.85, marks=pytest.mark.long), ("yolox_nano_416_nms", None, 47.56)],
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolox_nano_416", "yolox_nano_416_v8_layout"])
def test_a_recognized_head_scores_as_the_examples_function_does(shared, name):
    model = MODELS["yolox_nano_416"]
    graph = api.import_model(shared / f"models/onnx/{name}.onnx", {}, None, 2)
    settings = api.read_options(None, {"preprocessing": model.preprocessing}, None)
    evaluation = Evaluation(Data((model.samples("eval"),)), False, "map50", shared / "data/coco/eval_labels")
    reader, session = Reader(graph, settings), Session(graph)
    outputs = [session.run(reader.prepare(each).tensors) for each in reader.samples(evaluation.data)]
    assert score_outputs(graph, settings, evaluation, outputs)["mAP50"] == pytest.approx(48.85, abs=0.1)
