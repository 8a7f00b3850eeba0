"""The reference models, from their source inputs to their source outputs."""

from dataclasses import replace

import numpy as np
import pytest

import npumake
from harness import ALL_WIDE, onnxruntime_of, sqnr
from npumake import api
from npumake.config.data import Evaluation
from npumake.config.settings import InputSetting, Settings
from npumake.data.samples import Reader, Sample
from npumake.graph.storage import save_graph
from npumake.runtime.model import LoadedModel
from reference import MODELS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")]
BEAR = 21


def calibrated(model, preset=None, **quantization):
    if model.lacking:
        pytest.skip(model.lacking)
    settings = api.read_options(preset, {"preprocessing": model.preprocessing, "quantization": quantization}, None)
    inputs = {name: InputSetting(shape) for name, shape in model.input_shapes.items()}
    mblt = api.parse(model.file, "aries-rb", None, inputs, settings, 1)
    return mblt, api.calibrate(mblt.graph, settings, model.calibration, False, 1), settings


def compiled(model, preset=None, **quantization):
    mblt, statistics, settings = calibrated(model, preset, **quantization)
    return mblt, api.build_package(mblt, statistics, settings), settings


def all_and_worst_db(model, samples, mblt, package, settings):
    """The SQNR of the first output on some evaluation samples, and that of the worst one's noisiest output."""
    result = api.evaluate(mblt, package, settings, Evaluation(model.evaluation.data, part=slice(samples)), 1)
    measured = result.sqnr_db, result.worst_samples[0].sqnr_db
    print(
        f"\n{model.name}: {measured[0]:.1f} dB, at worst {measured[1]:.1f}; {package.figures.int8_mac_share:.1%} at 8x8"
    )
    return measured


@pytest.mark.parametrize(
    ("name", "samples", "least_db", "worst_db", "npu_share", "int8_share"),
    [
        ("resnet18", 100, 39.5, 30.5, 1, 0.9),
        ("resnet50", 100, 36.5, 25, 1, 0.9),
        ("fastestdet_352", 32, 18, 13, 0.99, 0.6),
        ("yolox_nano_416", 16, 23, 21, 0.99, 0.6),
        ("ultraface_rfb_320", 16, 53, 45.2, 0.99, 0.6),
        ("ppocr_cls", 64, 29.5, 20, 0.99, 0.6),
        ("mnist", 16, 39.5, 33, 1, 0.9),
        pytest.param("vit_base", 12, 34, 29.5, 0.98, 0.5, marks=pytest.mark.long),
        ("distilbert_sst2", 100, 40.5, 12.5, 0.98, None),
        ("mobilenetv3_small", 50, 25, 18, 1, 0.6),
        ("efficientnet_b0", 50, 24.5, 20.5, 1, 0.6),
        pytest.param("dinov2_small", 16, 22, 21, 0.98, 0.5, marks=pytest.mark.long),
    ],
)
def test_accuracy_shares_and_cycles(shared, tmp_path, name, samples, least_db, worst_db, npu_share, int8_share):
    mblt, statistics, settings = calibrated(model := MODELS[name])
    package = api.build_package(mblt, statistics, settings)
    overall, worst = all_and_worst_db(model, samples, mblt, package, settings)
    assert overall >= least_db and worst >= worst_db
    assert package.figures.npu_mac_share >= npu_share
    assert int8_share is None or package.figures.int8_mac_share >= int8_share
    plain = replace(settings, quantization=replace(settings.quantization, mixed_precision=False))
    assert package.figures.cycles <= 1.5 * api.build_package(mblt, statistics, plain).figures.cycles

    save_graph(api.export(package), tmp_path / "qdq.onnx")
    reader, first = Reader(mblt.graph, settings), package.outputs[0].name
    inputs = [reader.prepare(each).tensors for each in reader.samples(replace(model.evaluation.data, limit=4))]
    runs = onnxruntime_of(model.file), LoadedModel(package).run, onnxruntime_of(tmp_path / "qdq.onnx")
    source, simulated, exported = ([run(each)[first] for each in inputs] for run in runs)
    assert sqnr(source, exported) > min(sqnr(source, simulated) - 6, least_db)


@pytest.mark.long
def test_16_bits_everywhere(shared):
    model = MODELS["efficientnet_b0"]
    overall, worst = all_and_worst_db(model, 200, *compiled(model, **ALL_WIDE))
    assert overall >= 53 and worst >= 48


def test_16_photos_calibrate_for_the_others(shared):
    model = replace(MODELS["resnet18"], calibrated=16)
    overall, worst = all_and_worst_db(model, 200, *compiled(model))
    assert overall >= 39 and worst >= 30.5


def test_the_classification_preset_does_no_harm(shared):
    model = replace(MODELS["resnet18"], calibrated=32)
    without, preset = (all_and_worst_db(model, 32, *compiled(model, each)) for each in (None, "classification"))
    assert np.all(np.array(preset) >= np.array(without) - 1)


def test_yolox_with_nms_finds_the_bear(shared):
    mblt, package, settings = compiled(MODELS["yolox_nano_416_nms"])
    (photo,) = (shared / "data/coco").rglob("000000000285.jpg")
    outputs = LoadedModel(package).run(Reader(mblt.graph, settings).prepare(Sample(photo)).tensors)
    assert outputs["batchno_classid_x1y1x2y2"][:, 1].tolist() == [BEAR]
    assert outputs["score"].item() > 0.6
    assert package.figures.npu_mac_share >= 0.99


def test_silero_needs_its_rate_fixed_and_says_so(shared, tmp_path):
    file, shapes = shared / "models/onnx/silero_vad.onnx", {"input": [1, 576], "state": [2, 1, 128]}
    with pytest.raises(npumake.NpumakeError, match=r"inputs: \{sr: \{value"):
        api.parse(file, "aries-rb", None, {name: InputSetting(each) for name, each in shapes.items()}, Settings(), 1)

    random, source, time = np.random.default_rng(0), onnxruntime_of(file), np.arange(576) / 16000
    samples, state = [], np.zeros(shapes["state"], np.float32)
    for number in range(60):
        voiced = sum(np.sin(2 * np.pi * (120 + number) * n * time) / n for n in range(1, 12))
        audio = (0.2 * random.random() * voiced + random.normal(0, 0.01, 576)).astype(np.float32)[None]
        samples.append({"input": audio, "state": state, "sr": np.array(16000)})
        state = source(samples[-1])["stateN"]
        np.savez(tmp_path / f"{number:02}.npz", **samples[-1])
    options = {"input_shapes": shapes, "input_values": {"sr": 16000}, "output": tmp_path / "vad.mxq"}
    npumake.compile(file, calib_data_path=sorted(tmp_path.glob("*.npz"))[::2], target_device="aries-rb", **options)
    run = npumake.load(tmp_path / "vad.mxq").run
    assert sqnr(*([each(sample)["stateN"] for sample in samples[1::2]] for each in (source, run))) > 20


def test_the_streaming_case_keeps_30_db_after_200_steps(shared, tmp_path):
    file, random = shared / "cases/streaming_state.onnx", np.random.default_rng(0)
    *calibration, unseen = random.uniform(-1, 1, (5, 200, 1, 16)).astype(np.float32)
    for number, steps in enumerate(calibration):
        np.save(tmp_path / f"{number}.npy", steps)
    options = {"input_from": {"state": "next_state"}, "output": tmp_path / "model.mxq", "threads": 1}
    npumake.compile(file, calib_data_path=tmp_path, target_device="aries-rb", **options)
    source, stream = onnxruntime_of(file), npumake.load(tmp_path / "model.mxq").stream()
    expected = {"next_state": np.zeros((1, 16), np.float32)}
    for x in unseen:
        expected, actual = source({"x": x, "state": expected["next_state"]}), stream.run({"x": x})
    assert min(sqnr(expected[name], actual[name]) for name in expected) > 30
