"""The reference models, from their source inputs to their source outputs."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import npumake
from harness import onnxruntime_of, sqnr
from npumake import api
from npumake.config.data import Evaluation
from npumake.config.settings import InputSetting, Settings
from npumake.data.samples import Reader, Sample
from npumake.graph.storage import save_graph
from npumake.runtime.model import Model
from reference import MODELS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")]
BEAR = 21


def compiled(name, **quantization):
    model = MODELS[name]
    settings = Settings.from_data({"preprocessing": model.preprocessing, "quantization": quantization})
    inputs = {name: InputSetting(shape) for name, shape in model.input_shapes.items()}
    mblt = api.parse(model.file, "aries-rb", None, inputs, settings, 1)
    return (
        mblt,
        api.build_package(mblt, api.calibrate(mblt.graph, settings, model.calibration, False, 1), settings),
        settings,
    )


@pytest.mark.parametrize(
    ("name", "samples", "least_db", "npu_share", "int8_share"),
    [
        ("resnet18", 100, 30.9, 1, 0.9),
        ("resnet50", 100, 28.2, 1, 0.9),
        ("fastestdet_352", 32, 16, 0.99, 0.9),
        ("yolox_nano_416", 16, 13.5, 0.99, 0.9),
        ("ultraface_rfb_320", 16, 25, 0.99, 0.9),
        ("ppocr_cls", 64, 20, 0.99, 0.9),
        ("mnist", 16, 25, 1, 0.9),
        ("vit_base", 12, 22, 0.98, 0.5),
        ("distilbert_sst2", 100, 30.6, 0.98, 0.5),
    ],
)
def test_accuracy_and_shares(shared, tmp_path, name, samples, least_db, npu_share, int8_share):
    mblt, package, settings = compiled(name)
    given = MODELS[name].evaluation
    evaluation = Evaluation(given.data, part=slice(given.part.start, given.part.start + samples))
    measured = api.evaluate(mblt, package, settings, evaluation, 1).sqnr_db
    assert measured >= least_db
    assert package.figures.npu_mac_share >= npu_share
    assert package.figures.int8_mac_share >= int8_share

    save_graph(api.export(package), tmp_path / "qdq.onnx")
    reader, first = Reader(mblt.graph, settings), package.outputs[0].name
    inputs = [
        reader.prepare(each).tensors for each in itertools.islice(reader.samples(replace(given.data, limit=4)), 4)
    ]
    runs = onnxruntime_of(MODELS[name].file), Model(package).run, onnxruntime_of(tmp_path / "qdq.onnx")
    source, simulated, exported = ([run(each)[first] for each in inputs] for run in runs)
    assert sqnr(source, exported) > min(sqnr(source, simulated) - 6, least_db)


def test_yolox_with_nms_finds_the_bear(shared):
    mblt, package, settings = compiled("yolox_nano_416_nms")
    (photo,) = (shared / "data/coco").rglob("000000000285.jpg")
    outputs = Model(package).run(Reader(mblt.graph, settings).prepare(Sample(photo)).tensors)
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
