"""The reference models of the `tf` and `tflite` backends, beside their own frameworks. `-s` prints the figures."""

import numpy as np
import pytest
from PIL import Image

import npumake
from harness import sqnr
from npumake.package.mxq import load_mxq

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")]

QUANTIZED = "tflite/resnet8_cifar_int8.tflite"
FSRCNN = "tf/fsrcnn_x2_frozen.pb"
KEYWORDS = "tf/kws_savedmodel"
LUMA = {"IteratorGetNext": [1, 64, 64, 1]}
PHOTOS = {
    "tf/resnet8_cifar.h5": (32, 1, 0),
    "tflite/resnet8_cifar_float.tflite": (32, 1, 0),
    QUANTIZED: (32, 1, 128),
    "tflite/vww_96_float.tflite": (96, 255, 0),
    "tflite/blazeface_short_fp16.tflite": (128, 127.5, 1),
    FSRCNN: (64, 255, 0),
}
"""The size, and what pixels are divided by and then lessened by."""


def prepared(name, files):
    size, divide, mean = PHOTOS[name]
    photos = [Image.open(file).convert("L" if name == FSRCNN else "RGB") for file in sorted(files)]
    pixels = np.stack([np.atleast_3d(photo.resize((size, size), Image.Resampling.BILINEAR)) for photo in photos])
    return (pixels / divide - mean).astype(np.int8 if name == QUANTIZED else np.float32)


def samples(shared, name):
    """For calibration, and others for the comparison. There are no recordings, so the keyword spotter gets noise."""
    if name == KEYWORDS:
        return np.split(np.random.default_rng(0).normal(0, 3, (96, 49, 10, 1)).astype("f"), [64])
    unseen = shared.glob("data/cifar10/*/*" if "cifar" in name else "data/coco/eval/*")
    return prepared(name, shared.glob("data/imagenet/calib/*")), prepared(name, unseen)


def framework(path):
    """The source's own names for its input and outputs, with no code of npumake's."""
    if path.suffix == ".tflite":
        from tflite_files import litert_of

        return litert_of(path)
    import tensorflow as tf
    import tf_keras

    if path.suffix == ".h5":
        model = tf_keras.models.load_model(path, compile=False)
        return lambda feeds: {model.output_names[0]: model(feeds[model.input_names[0]]).numpy()}
    if path.is_dir():
        loaded = tf.saved_model.load(str(path))
        return lambda feeds: {n: t.numpy() for n, t in loaded.signatures["serving_default"](**feeds).items()}
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    session = tf.compat.v1.Session(graph=graph)
    return lambda feeds: session.run({"NCHW_output": "NCHW_output:0"}, {f"{n}:0": a for n, a in feeds.items()})


def test_every_reference_model_is_listed(shared):
    found = {f"{path.parent.name}/{path.name}" for path in shared.glob("models/tf*/*")}
    assert found == {*PHOTOS, KEYWORDS}


@pytest.mark.parametrize("name", [*PHOTOS, KEYWORDS])
def test_beside_its_own_framework(shared, tmp_path, name):
    pytest.importorskip("tf2onnx")
    pytest.importorskip("ai_edge_litert")
    path, (calibration, unseen) = shared / "models" / name, samples(shared, name)
    np.save(tmp_path / "calib.npy", calibration)
    npumake.compile(
        path,
        calib_data_path=None if name == QUANTIZED else tmp_path / "calib.npy",
        target_device="aries-rb",
        output=tmp_path / "m.mxq",
        input_shapes=LUMA if name == FSRCNN else None,
    )

    package, model, source = load_mxq(tmp_path / "m.mxq"), npumake.load(tmp_path / "m.mxq"), framework(path)
    feeds = [{package.inputs[0].name: sample[None]} for sample in unseen]
    expected, actual = (
        {output: np.concatenate([each[output] for each in results]) for output in results[0]}
        for results in (list(map(source, feeds)), list(map(model.run, feeds)))
    )
    assert [(n, a.dtype, a.shape) for n, a in actual.items()] == [(n, a.dtype, a.shape) for n, a in expected.items()]
    least_db = min(sqnr(expected[output], actual[output]) for output in expected)
    print(f"\n{name}: {package.figures.npu_mac_share:.0%} of MACs on the NPU, {least_db:.1f} dB")
    assert package.figures.npu_mac_share >= 0.95 and least_db > 20
    if "cifar" in name:
        labels = np.arange(10).repeat(50)
        theirs, ours = (100 * np.mean(next(iter(each.values())).argmax(1) == labels) for each in (expected, actual))
        print(f"top-1: {theirs:.1f} in its framework, {ours:.1f} on the NPU")
        assert theirs > 60 and abs(theirs - ours) <= 1.5
