"""The smaller names of the vendor's manual and model zoo, and what its runtime refuses."""

import json
from pathlib import Path

import numpy as np
import pytest

from npumake import qb
from npumake.errors import ConfigError, collected_warnings
from npumake.graph.mblt import load_mblt
from npumake.qb import runtime
from npumake.qb.keywords import resolve
from npumake.toolchains.mobilint.translate import own_settings

pytestmark = pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")


def launched(**keywords):
    (model := runtime.Model(qb.mxq_compile("net.onnx", **{"calib_data_path": "calib", **keywords}))).launch()
    return model


def test_the_environment_gives_the_target_where_the_script_names_none(project, monkeypatch):
    def target(**keywords):
        qb.mblt_compile("net.onnx", "net.mblt", **keywords)
        return load_mblt(Path("net.mblt")).target.name

    monkeypatch.setenv("NPUMAKE_QB_TARGET", "regulus-rb")
    assert (target(), target(target_device="regulus-ra")) == ("regulus-rb", "regulus-ra")
    qb.mxq_compile("net.mblt", calib_data_path="calib")
    with pytest.raises(ConfigError, match="regulus-ra"):
        (config := runtime.ModelConfig()).set_global8_core_mode()
        runtime.Model("tmp.mxq", config)
    monkeypatch.setenv("NPUMAKE_QB_TARGET", "regulos-rb")
    with pytest.raises(ConfigError, match=r"NPUMAKE_QB_TARGET.*regulos-rb"):
        target()


def test_a_package_of_all_schemes_needs_a_core_mode(project):
    path = qb.mxq_compile("net.onnx", calib_data_path="calib", inference_scheme="all")
    for config in (None, runtime.ModelConfig()):
        with pytest.raises(runtime.QbRuntimeError, match="the ModelConfig picks none\n  pick one"):
            runtime.Model(path, config)


def test_a_model_describes_its_one_variant(project):
    model = launched(calib_data_path="photos", uint8_input_config={"apply": True})
    assert str(model.get_model_input_data_type()) == "DataType.Uint8"
    assert model.get_input_buffer_info() == [runtime.BufferInfo(16, 16, 3, 0)]
    handles = map(model.get_model_variant_handle, range(model.get_num_model_variants()))
    assert [each.get_model_input_shape() for each in handles] == [[(16, 16, 3)]]
    for call, message in (
        (lambda: model.get_model_variant_handle(1), "has no variant 1"),
        (model.dump_cache_memory, "has no KV cache"),
        (lambda: model.infer(np.zeros((16, 16, 3), np.uint8), None, 4), "has no KV cache"),
    ):
        with pytest.raises(runtime.QbRuntimeError, match=message):
            call()


def test_infer_fills_the_callers_arrays_and_is_traced(project):
    model, image, scores = launched(), np.load("calib/000.npy"), np.zeros(10, np.float32)
    assert model.get_model_input_data_type() is runtime.DataType.Float32
    assert runtime.start_tracing_events("trace.json") and not runtime.start_tracing_events("second.json")
    assert model.infer(image, [scores]) is None
    runtime.stop_tracing_events()
    np.testing.assert_array_equal(scores, model.infer(image)[0][0])
    (event,) = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert event["name"] == "infer" and event["dur"] > 0
    with pytest.raises(runtime.QbRuntimeError, match=r"float32 arrays of \[1, 10\]"):
        model.infer(image, [scores[1:]])


def test_a_callback_hears_of_each_stage_and_of_no_false_end(project):
    heard = []
    qb.mblt_compile_with_callback("net.onnx", "net.mblt", progress_callback=lambda *each: heard.append(each))
    assert heard == [(0, "parsing"), (100, "done")]
    options = {"calib_data_path": "calib", "progress_callback": lambda percent, _: heard.append(percent)}
    assert Path(qb.mxq_compile_with_callback("net.onnx", **options)).is_file() and heard[2:] == [0, 30, 100]
    with pytest.raises(qb.QBCompilerError):
        qb.mxq_compile_with_callback("vit.onnx", **options)
    assert heard[5:] == [0, 30]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"antialias": True, "alignCorners": False}, {}),
        ({"antialias": False}, {"interpolation": "opencv"}),
        ({"alignCorners": True}, {"interpolation": "darknet"}),
        ({"height": 9, "width": 9}, {}),
    ],
)
def test_the_resize_keys_pick_an_interpolation(keys, expected):
    pipeline = {"apply": True, "pipeline": [{"op": "resize", "size": 8, **keys}]}
    with collected_warnings() as notices:
        steps = own_settings(resolve({"device": "cpu", "preprocessing_config": pipeline}))["preprocessing"]
    assert steps == [{"op": "resize", "size": 8, **expected}] and len(notices) == ("height" in keys)
    pipeline["pipeline"][0] |= {"mode": "bicubic", "alignCorners": True}
    with pytest.raises(ConfigError, match="alignCorners is refused"):
        own_settings(resolve({"preprocessing_config": pipeline}))


def test_the_percentile_is_taken_among_the_largest_values():
    calibration = qb.CalibrationConfig(mode=1, max_percentile={"percentile": 0.999, "topk_ratio": 0.01})
    assert own_settings(resolve({"calibration_config": calibration}))["quantization"]["percentile"] == 99.999


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"hf_config": {"model_kwargs": {"revision": "x"}}}, "model_kwargs.revision is refused\n  load the model"),
        ({"target": "encoder"}, "target: is for a PyTorch module"),
        ({"model_part": "vision"}, "choose from: encoder, decoder"),
        ({"feed_dict": {"image": qb.wrap_tensor("image", np.zeros((1, 3, 16, 16)))}}, "set_dynamic: is for a PyTorch"),
    ],
)
def test_what_needs_a_loaded_model_is_refused_for_a_file(project, keywords, message):
    for each in keywords.get("feed_dict", {}).values():
        each.src_shape[2].set_dynamic()
    with pytest.raises(ConfigError, match=message):
        qb.mblt_compile("net.onnx", "net.mblt", **keywords)
