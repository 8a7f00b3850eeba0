"""ONNX files are read and written without protobuf's copies of the weights, and must come out as protobuf's do."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from nets import Net, small_cnn
from npumake.errors import NpumakeError
from npumake.graph.storage import load_graph, save_graph


def every_kind_of_constant():
    net, random = Net(), np.random.default_rng(0)
    for dtype in (np.float32, np.float16, np.int8, np.int64, np.bool_, ml_dtypes.bfloat16):
        for shape in ((), (0, 3), (5,), (3, 43), (129, 130)):
            net.constant((10 * random.normal(size=shape)).astype(dtype))
    net.initializers.append(helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"bc"]))
    model = net.model(net.Relu(net.input("x", [1, 4])))
    helper.set_model_props(model, {"after the graph": "kept"})
    return model


def test_a_model_is_read_and_written_to_the_same_bytes(tmp_path):
    onnx.save(model := every_kind_of_constant(), tmp_path / "in.onnx")
    graph = load_graph(tmp_path / "in.onnx")
    for each in model.graph.initializer:
        np.testing.assert_array_equal(graph.tensors[each.name].array, numpy_helper.to_array(each), strict=True)
    assert graph.weights
    assert all(each.flags.aligned for each in graph.weights.values())
    save_graph(graph, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == model.SerializeToString()


def test_weights_may_be_lists_of_numbers_and_a_graph_may_come_in_parts(tmp_path):
    values = np.arange(600, dtype=np.float32)
    listed = helper.make_tensor("listed", TensorProto.FLOAT, [600], values.tolist())
    more = onnx.ModelProto(graph=onnx.GraphProto(initializer=[listed, numpy_helper.from_array(-values, "raw")]))
    (tmp_path / "m.onnx").write_bytes(small_cnn().SerializeToString() + more.SerializeToString())
    weights = load_graph(tmp_path / "m.onnx").weights
    np.testing.assert_array_equal([weights["listed"], weights["raw"]], [values, -values])


def test_the_weights_do_not_change_with_their_file(tmp_path):
    onnx.save(model := small_cnn(), tmp_path / "m.onnx")
    weights = load_graph(tmp_path / "m.onnx").weights
    with (tmp_path / "m.onnx").open("r+b") as file:
        file.write(bytes(model.ByteSize()))
    assert weights
    assert all(each.any() for each in weights.values())


def test_a_cut_or_foreign_file_is_refused(tmp_path):
    whole, random = small_cnn().SerializeToString(), np.random.default_rng(0)
    cut = [whole[:length] for length in range(0, len(whole) - 10, 97)]
    for data in (*cut, bytes(5000), b"\xff" * 5000, *(random.bytes(5000) for _ in range(50))):
        (tmp_path / "m.onnx").write_bytes(data)
        with pytest.raises(NpumakeError, match="is not an ONNX model, or is truncated"):
            load_graph(tmp_path / "m.onnx")


def test_weights_of_the_wrong_length_are_named(tmp_path):
    model = small_cnn()
    largest = max(model.graph.initializer, key=lambda each: len(each.raw_data))
    largest.raw_data = largest.raw_data[:-3]
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(NpumakeError, match=f'"{largest.name}" do not fit its shape'):
        load_graph(tmp_path / "m.onnx")


def test_a_name_that_is_not_text_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_bytes(small_cnn().SerializeToString().replace(b"c4", b"\xa34"))
    with pytest.raises(NpumakeError, match=r"the name of the weight .* is damaged"):
        load_graph(tmp_path / "m.onnx")
