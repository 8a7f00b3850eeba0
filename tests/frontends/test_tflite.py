"""TFLite files of every kind, beside LiteRT."""

import struct
from collections import Counter

import numpy as np
import pytest

from harness import sqnr
from npumake import api
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, NpumakeError, NpumakeWarning
from npumake.graph.session import Session

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")]


@pytest.fixture(scope="module")
def files():
    pytest.importorskip("tf2onnx")
    pytest.importorskip("ai_edge_litert")
    import tflite_files

    return tflite_files


def imported(path, **shapes):
    return api.import_model(path, {name: InputSetting(shape) for name, shape in shapes.items()}, None, 1)


def operators(graph):
    return Counter(node.op for node in graph.nodes)


def beside_litert(files, path, graph):
    """Pairs of outputs, for an input that the import's own check has not seen."""
    random = np.random.default_rng(1)
    feeds = {
        t.name: (random.random(t.shape) if t.is_float else random.integers(0, 256, t.shape)).astype(t.dtype)
        for t in graph.inputs
    }
    expected, actual = files.litert_of(path)(feeds), Session(graph).run(feeds)
    assert [(n, a.dtype, a.shape) for n, a in expected.items()] == [(n, a.dtype, a.shape) for n, a in actual.items()]
    return [(expected[name], actual[name]) for name in expected]


@pytest.mark.parametrize(
    ("net", "kind", "least_db", "transposes"),
    [("mobile", "int8", 20, 1), ("sound", "uint8", 20, 1), ("unet", "float16", 60, 3), ("sound", "dynamic", 30, 1)],
)
def test_converted_models(files, tmp_path, net, kind, least_db, transposes):
    import keras
    import keras_nets

    path = tmp_path / "model.tflite"
    path.write_bytes(keras_nets.to_tflite(getattr(keras_nets, net)(keras), kind, per_tensor=kind == "uint8"))
    graph = imported(path)
    assert operators(graph)["Transpose"] == transposes
    assert ("QuantizeLinear" in operators(graph)) == ("int8" in kind)
    assert "DepthToSpace" not in operators(graph)
    assert all(sqnr(*pair) > least_db for pair in beside_litert(files, path, graph))


@pytest.mark.long
def test_a_text_model_with_quantized_weights(files, tmp_path):
    import keras_nets
    import tf_keras

    path = tmp_path / "model.tflite"
    path.write_bytes(keras_nets.to_tflite(keras_nets.text(tf_keras), "dynamic"))
    with pytest.warns(NpumakeWarning, match="LSTMs start every run from zero"):
        graph = imported(path)
    assert not {"QuantizeLinear", "DequantizeLinear", "DepthToSpace", "Loop"} & operators(graph).keys()
    assert [node.attributes["dilations"][-1] for node in graph.nodes if node.op == "Conv"] == [2]
    assert sqnr(*beside_litert(files, path, graph)[0]) > 25


@pytest.mark.long
def test_a_loop_is_unrolled(files, tmp_path):
    import keras_nets
    import tf_keras

    layers = [tf_keras.Input((6, 4), batch_size=1), tf_keras.layers.Conv1D(8, 3), tf_keras.layers.GRU(5)]
    path = tmp_path / "model.tflite"
    path.write_bytes(keras_nets.to_tflite(keras_nets.trained_like(tf_keras.Sequential(layers)), "float"))
    graph = imported(path)
    assert "Loop" not in operators(graph)
    assert sqnr(*beside_litert(files, path, graph)[0]) > 60


def test_a_saturated_sigmoid_neither_fails_the_check_nor_hides_a_fault(files, tmp_path, monkeypatch):
    from npumake.frontends.tflite import prepare

    w = files.Writer()
    operands = [w.input((1, 4), name="x"), w.constant([-30] * 4)]
    x = w.op("ADD", operands, w.tensor((1, 4), name="logits"), options=files.schema.AddOptionsT())
    path = w.save(tmp_path / "model.tflite", w.op("LOGISTIC", [x], w.tensor((1, 4), name="scores")))
    assert operators(imported(path))["Sigmoid"] == 1
    monkeypatch.setattr(prepare, "empty_unused", lambda model: model.make_constant(1, np.full(4, -40, "f")))
    with pytest.raises(NpumakeError, match='does not compute what LiteRT does: "logits" agrees to only'):
        imported(path)


def test_old_uint8_keeps_its_scales(files, tmp_path):
    path = files.old_uint8(tmp_path / "model.tflite")
    graph = imported(path)
    rounded = [node for node in graph.nodes if node.op == "QuantizeLinear"]
    scales = [6 / 255] * 3 + [0.04] + [1 / 256] * 2  # The output is rounded on the NPU, and then made an integer.
    assert [float(node.inputs[1].array) for node in rounded] == pytest.approx(scales)
    [(expected, actual)] = beside_litert(files, path, graph)
    assert np.abs(expected.astype(int) - actual).max() <= 4


@pytest.mark.parametrize("fault", ["no bias", "mirrored weights"])
def test_a_wrong_quantized_conversion_is_caught(files, tmp_path, monkeypatch, fault):
    from npumake.frontends.tflite import prepare

    def damage(model):
        number = model.operators[1].inputs[2 if fault == "no bias" else 1]
        array = model.integers(number)
        model.make_constant(number, array * 0 if fault == "no bias" else array[::-1])

    monkeypatch.setattr(prepare, "empty_unused", damage)
    with pytest.raises(NpumakeError, match=r'does not compute what LiteRT does: "tensor_6" is up to \d+ steps off\n'):
        imported(files.old_uint8(tmp_path / "model.tflite"))


def test_what_tf2onnx_gets_wrong(files, tmp_path):
    """Nameless tensors too, and MediaPipe's own transposed convolution."""
    random = np.random.default_rng(1)
    schema, w = files.schema, files.Writer()
    weights, bias = w.constant(random.normal(size=(4, 2, 2, 3))), w.constant(random.normal(size=4))
    x = w.input((1, 3, 3, 3), name="x")
    x = w.op(
        "Convolution2DTransposeBias", [x, weights, bias], w.tensor((1, 6, 6, 4)), options=struct.pack("3i", 1, 2, 2)
    )
    x = w.op("RELU_0_TO_1", [x], w.tensor((1, 6, 6, 4)))
    x = w.op("GELU", [x], w.tensor((1, 6, 6, 4)), options=schema.GeluOptionsT(True))
    dense = schema.FullyConnectedOptionsT(schema.ActivationFunctionType.RELU_N1_TO_1)
    weights, bias = w.constant(random.normal(0, 0.1, (5, 144))), w.constant(random.normal(0, 0.5, 5))
    x = w.op("FULLY_CONNECTED", [x, weights, bias], w.tensor((1, 5)), options=dense)
    y = w.op("SOFTMAX", [x], w.tensor((1, 5), name="y"), options=schema.SoftmaxOptionsT(3.0))
    path = w.save(tmp_path / "model.tflite", y)
    assert sqnr(*beside_litert(files, path, imported(path))[0]) > 60


@pytest.mark.parametrize(("regular", "threshold"), [(False, 0.1), (True, 0.1), (False, 0.95)])
def test_the_tail_of_an_ssd(files, tmp_path, regular, threshold):
    from flatbuffers import flexbuffers

    random = np.random.default_rng(1)
    w = files.Writer()
    options = {"max_detections": 10, "max_classes_per_detection": 1, "detections_per_class": 5, "num_classes": 3}
    options |= {"use_regular_nms": regular, "nms_score_threshold": threshold, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    anchors = w.constant(np.hstack([random.uniform(0.1, 0.9, (40, 2)), random.uniform(0.2, 0.4, (40, 2))]))
    inputs = [w.input((1, 40, 4), name="codes"), w.input((1, 40, 4), name="scores"), anchors]
    outputs = [w.tensor((), name=name) for name in ("boxes", "classes", "confidence", "count")]
    w.op("TFLite_Detection_PostProcess", inputs, *outputs, options=flexbuffers.Dumps(options))
    path = w.save(tmp_path / "ssd.tflite", *outputs)
    *lists, (count, found) = beside_litert(files, path, imported(path))
    assert 0 < count[0] == found[0]
    assert (count[0] < 10) == (threshold > 0.9)
    for expected, actual in lists:
        np.testing.assert_allclose(actual[0, : int(count[0])], expected[0, : int(count[0])], atol=1e-5)


def test_open_sizes(files, tmp_path):
    w = files.Writer()
    y = w.op("RELU", [w.input((1, 1, 1, 3), name="x")], w.tensor((1, 1, 1, 3), name="y"))
    for tensor in w.graph.tensors:
        tensor.shapeSignature = [1, -1, -1, 3]
    path = w.save(tmp_path / "open.tflite", y)
    with pytest.raises(ConfigError, match="--input-shape x=1,N,N,3"):
        imported(path)
    assert imported(path, x=[1, 4, 6, 3]).outputs[0].shape == (1, 4, 6, 3)


def test_every_foreign_operator_is_listed(files, tmp_path):
    w = files.Writer()
    x = w.op("FlexErf", [w.input((1, 4), name="x")], w.tensor((1, 4), name="first"))
    y = w.op("edgetpu-custom-op", [x], w.tensor((1, 4), name="second"))
    with pytest.raises(NpumakeError, match=r'"first": FlexErf is not .*\n.*"second": edgetpu-custom-op is not'):
        imported(w.save(tmp_path / "model.tflite", y))


def test_a_file_cut_anywhere_is_named(files, tmp_path):
    whole = files.old_uint8(tmp_path / "whole.tflite").read_bytes()
    for length in range(0, len(whole) - 8, 97):
        (tmp_path / "cut.tflite").write_bytes(whole[:length])
        with pytest.raises(NpumakeError, match=r"cut\.tflite: is (truncated|not a TFLite model)"):
            imported(tmp_path / "cut.tflite")
