"""Operators that the import spells out: their MACs, their names, their limits, and what random graphs do not reach."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import quantize_dynamic

from harness import Built, onnxruntime_of, parsed, sqnr
from nets import Net
from npumake import api
from npumake.errors import NpumakeError
from npumake.graph.interface import source_names
from npumake.graph.passes import norms
from npumake.graph.session import Session
from npumake.lowering.registry import operators

MICROSOFT = {"domain": "com.microsoft"}
FLOAT, BOOL, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL, onnx.TensorProto.INT64


def imported(model, folder, least_db=80, **feeds):
    """Place a model, and check its import against onnxruntime."""
    mblt, random = parsed(model, folder), np.random.default_rng(3)
    feeds = {t.name: random.normal(size=t.shape).astype(t.dtype) for t in mblt.graph.inputs} | feeds
    expected, actual = onnxruntime_of(model.SerializeToString())(feeds), Session(mblt.graph, optimize=False).run(feeds)
    assert min(sqnr(expected[name], actual[name]) for name in expected) > least_db
    return mblt


def reason_for(mblt, op):
    (node,) = (node for node in mblt.cpu_nodes if node.op == op)
    return str(mblt.placements[node].reasons[0])


def report_of(mblt):
    return api.report_partition(mblt).to_json()


def lstm(net, x, **options):
    return net.LSTM(x, net.weights(16, 8)[None], net.weights(16, 4)[None], hidden_size=4, name="memory", **options)


def dense(net, x, width=8):
    return net.MatMul(x, net.weights(8, width).T)


def test_an_lstm_runs_on_the_npu_and_an_override_finds_all_its_steps(tmp_path):
    net = Net()
    model = net.model(lstm(net, net.input("x", [3, 2, 8])))
    built = Built(model, tmp_path, count=16, quantization={"overrides": [{"match": "memory", "weight_bits": 16}]})
    assert built.cpu_ops == [] and built.worst_db() > 30
    assert all("memory" in names for names in source_names(built.mblt.graph).values())
    # The first step has a state of zeros, and multiplies nothing by it.
    assert report_of(built.mblt)["macs"] == 3 * 2 * 16 * 8 + 2 * 2 * 16 * 4


def test_the_lengths_of_sequences_may_be_an_input(tmp_path):
    net = Net()
    x, lengths = net.input("x", [4, 2, 8]), net.input("lengths", [2], np.int32)
    weights = net.random.normal(size=(2, 2, 24, 8)) / 3
    outputs = net.GRU(x, *weights, "", lengths, hidden_size=8, direction="bidirectional", outputs=2)
    assert report_of(imported(net.model(*outputs), tmp_path, lengths=np.array([2, 3], np.int32)))["npu_mac_share"] == 1


def looped(net, x, trips, goes_on=lambda net: net.Identity("go", out="again")):
    ports = [("i", INT64, []), ("go", BOOL, []), ("h", FLOAT, [3, 1, 8])]
    body = net.body(ports, lambda: [(goes_on(net), BOOL), (net.Tanh(dense(net, "h"), out="next"), FLOAT)])
    return net.Loop(trips, True, x, body=body, name="loop", out="looped")


def while_positive(net):
    return net.Greater(net.ReduceSum("h", keepdims=0), 0.0, out="again")


@pytest.mark.parametrize(
    ("rest", "op", "reason"),
    [
        (lambda net, x: lstm(net, net.Tile(x, [100, 1, 1])), "LSTM", "steps to unroll: 300 (limit: at most 256)"),
        (lambda net, x: looped(net, x, 400), "Loop", "steps to unroll: 400"),
        (lambda net, x: looped(net, x, 4, while_positive), "Loop", "count of steps: it depends on"),
        (lambda net, x: net.Where(np.arange(8) > 3, x, -1e9), "Where", "it fills with -1e+09"),
        (lambda net, x: net.Where(np.arange(8) > 8 - np.arange(8), net.Log(net.Abs(x)), 0.0), "Where", "may give NaN"),
        (lambda net, x: net.Where(net.Greater(x, 1.0), x, 0.0), "Where", "computed from a layer's result"),
        (lambda net, x: net.ScatterND(x, [[0], [0], [1]], x, reduction="add"), "ScatterND", "some are repeated"),
    ],
)
def test_what_stays_on_the_cpu_says_why(tmp_path, rest, op, reason):
    net = Net()
    assert reason in reason_for(imported(net.model(rest(net, dense(net, net.input("x", [3, 1, 8])))), tmp_path), op)


def test_a_loop_within_a_loop(tmp_path):
    net = Net()
    ports = [("j", INT64, []), ("on", BOOL, []), ("state", FLOAT, [3, 1, 8])]
    body = net.body(ports, lambda: [(net.Identity("on", out="still"), BOOL), (looped(net, "state", 2), FLOAT)])
    report = report_of(imported(net.model(net.Loop(3, "", net.input("x", [3, 1, 8]), body=body)), tmp_path))
    assert (report["macs"], report["npu_mac_share"]) == (3 * 2 * 3 * 8 * 8, 1)


@pytest.mark.parametrize("group", [1, 4])
def test_a_3d_convolution_keeps_its_macs_and_absorbs_its_batch_norm(tmp_path, group):
    net = Net()
    x = net.Conv(net.input("x", [2, 4, 5, 6, 6]), net.weights(4, 4 // group, 3, 3, 3), pads=[1] * 6, group=group)
    y = net.Relu(net.BatchNormalization(x, *net.random.uniform(0.5, 1.5, (4, 4))))
    mblt = imported(net.model(y), tmp_path)
    assert report_of(mblt)["macs"] == 2 * 4 * 5 * 6 * 6 * 27 * 4 // group and not mblt.cpu_nodes
    (relu,) = (node for node in mblt.graph.nodes if node.op == "Relu")
    assert mblt.graph.parents(relu)[0].op == ("Conv" if group == 1 else "Add")


def torch_group_norm(net, x, shape):
    rows = net.InstanceNormalization(net.Reshape(x, [0, 2, -1]), np.ones(2), np.zeros(2))
    return net.Reshape(rows, shape)


@pytest.mark.parametrize(
    ("size", "norm"),
    [
        (140, lambda net, x, _: net.InstanceNormalization(x, *net.random.uniform(0.5, 1.5, (2, 4)))),
        (100, lambda net, x, _: net.GroupNormalization(x, *net.random.uniform(0.5, 1.5, (2, 4)), num_groups=2)),
        (100, torch_group_norm),
        (70, lambda net, x, shape: net.LayerNormalization(x, np.ones(shape[1:]), axis=1)),
    ],
)
def test_a_norm_of_a_large_map(tmp_path, size, norm):
    net = Net(21)
    x = norm(net, net.conv(net.input("x", [1, 2, size, size]), 2, 4, size=1), [1, 4, size, size])
    built = Built(net.model(net.conv(x, 4, 2, size=1)), tmp_path, count=4)
    assert built.cpu_ops == [] and built.worst_db() > 30


@pytest.mark.parametrize("shape", [[1, 1, 800, 800], [1, 1, 640_000]])
def test_a_mean_too_long_for_the_sram(tmp_path, shape):
    net = Net()
    assert not imported(
        net.model(net.InstanceNormalization(net.input("x", shape), [2.0], [1.0])), tmp_path, 60
    ).cpu_nodes


def test_a_norm_of_an_even_map_passes_the_import_check_and_a_fault_does_not(tmp_path, monkeypatch):
    def model(offset):
        net = Net()
        return net.model(net.InstanceNormalization(net.Add(net.input("x", [2, 3, 2]), offset), *net.weights(2, 3)))

    assert not parsed(model(30_000.0), tmp_path).cpu_nodes
    monkeypatch.setattr(norms, "_epsilon", lambda _: 0.1)
    with pytest.raises(NpumakeError, match="does not compute what its source does"):
        parsed(model(0.0), tmp_path)


def doubled_three_times(net, x):
    ports = [("i", INT64, []), ("go", BOOL, []), ("h", FLOAT, None)]
    body = net.body(ports, lambda: [(net.Identity("go", out="again"), BOOL), (net.Add("h", "h", out="next"), FLOAT)])
    return net.Loop(3, True, x, body=body, out="looped")


@pytest.mark.parametrize("head", [lambda net, x: net.Inverse(x, **MICROSOFT), doubled_three_times])
def test_layers_after_a_shape_that_onnx_cannot_infer(tmp_path, head):
    net = Net()
    x = head(net, net.input("x", [2, 8, 8]))
    y = dense(net, net.Reshape(x, net.Concat([-1], net.Shape(x, start=2), axis=0)))
    assert [node.op for node in imported(net.model(y), tmp_path).npu_nodes][-1] == "MatMul"


def test_a_shape_that_depends_on_the_data_is_not_measured(tmp_path):
    net = Net()
    x = dense(net, net.input("x", [6, 8]))
    rows = net.Compress(x, net.Greater(net.Gather("x", 0, axis=1), 0.0), axis=0)
    assert "static shapes" in reason_for(imported(net.model(net.Relu(rows)), tmp_path), "Relu")


def saved_by_onnxruntime(model, file):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(file), 4
    ort.InferenceSession(model.SerializeToString(), options)
    return onnx.load(file)


def test_a_network_in_onnxruntimes_blocked_layout(tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input("x", [1, 3, 8, 8]), 3, 32))
    y = net.Clip(net.conv(net.conv(x, 32, 32, group=32), 32, 32, group=2), 0.0, 6.0)
    y = net.Mul(y, net.Sigmoid(net.conv(net.GlobalAveragePool(y), 32, 32, size=1)))
    y = net.MaxPool(net.Relu(net.Add(net.conv(y, 32, 32), x)), kernel_shape=[2, 2], strides=[2, 2])
    y = net.conv(
        net.Concat(
            net.Resize(y, "", [1.0, 1, 2, 2], nearest_mode="floor", coordinate_transformation_mode="asymmetric"),
            x,
            axis=1,
        ),
        64,
        10,
    )
    assert not imported(saved_by_onnxruntime(net.model(y), tmp_path / "saved.onnx"), tmp_path).cpu_nodes


def sentence_model():
    net = Net(17)
    words, places = net.random.normal(size=(2, 20, 8))
    ids, mask = (net.input(name, [2, 6], np.int32) for name in ("ids", "mask"))
    x, lengths = net.EmbedLayerNormalization(
        ids, "", words, places, "", np.ones(8), np.zeros(8), mask, outputs=2, **MICROSOFT
    )
    y = net.Attention(x, net.weights(24, 8).T, net.weights(24) / 4, lengths, num_heads=2, **MICROSOFT)
    y = net.SkipLayerNormalization(dense(net, y), x, np.ones(8), np.zeros(8), **MICROSOFT)
    model = net.model(y, lstm(net, net.input("sequence", [3, 2, 8])))
    model.graph.output[0].type.tensor_type.elem_type = FLOAT
    return model


@pytest.mark.parametrize("optimized", [False, True])
def test_dynamic_quantization_is_undone(tmp_path, optimized):
    options = {"per_channel": True, "reduce_range": True, "extra_options": {"DefaultTensorType": FLOAT}}
    quantize_dynamic(sentence_model(), file := tmp_path / "dynamic.onnx", **options)
    model = saved_by_onnxruntime(onnx.load(file), file) if optimized else onnx.load(file)
    assert {"QAttention", "DynamicQuantizeLSTM"} <= {node.op_type for node in model.graph.node}
    feeds = {"ids": np.arange(12).reshape(2, 6), "mask": np.arange(6) < [[4], [6]]}
    mblt = imported(model, tmp_path, 30, **{name: each.astype(np.int32) for name, each in feeds.items()})
    assert report_of(mblt)["npu_mac_share"] == 1


def with_past(net, x):
    past = net.input("past", [2, 1, 2, 3, 4])
    return net.Attention(
        x, net.weights(24, 8).T, net.weights(24), "", past, num_heads=2, unidirectional=1, outputs=2, **MICROSOFT
    )


@pytest.mark.parametrize(
    ("opset", "make"),
    [
        (
            18,
            lambda net, x: [net.GroupNormalization(net.Transpose(x, perm=[0, 2, 1]), *net.weights(2, 4), num_groups=4)],
        ),
        (24, lambda net, x: [net.TensorScatter(net.input("cache", [1, 9, 8]), x, [2])]),
        (24, lambda net, x: [net.Attention(x, x, x, "", "", "", [3], q_num_heads=2, kv_num_heads=2)]),
        (23, lambda net, x: [net.Attention(x, x, x, np.tri(5, k=-1, dtype=bool), q_num_heads=2, kv_num_heads=2)]),
        (24, lambda net, x: [net.Attention(x, x, x, "", "", "", [3], is_causal=1, q_num_heads=2, kv_num_heads=2)]),
        (17, with_past),
        (9, lambda net, x: [net.LogSoftmax(x)]),
        (7, lambda net, x: [lstm(net, net.Transpose(x, perm=[1, 0, 2]), clip=0.5)]),
    ],
)
def test_rarer_forms(tmp_path, opset, make):
    net = Net(opset)
    mblt = imported(net.model(*make(net, dense(net, net.input("x", [1, 5, 8])))), tmp_path)
    assert {node.op for node in mblt.graph.nodes} <= operators().keys()


@pytest.mark.parametrize(("op", "options"), [("SwiGLU", {"alpha": 1.5}), ("GeGLU", {"approximate": "tanh"})])
def test_gated_activations_that_onnxruntime_lacks(tmp_path, op, options):
    net = Net(29)
    x, feeds = net.input("x", [5, 8]), {"x": net.random.normal(size=(5, 8)).astype("f")}
    mblt = parsed(model := net.model(getattr(net, op)(x, dense(net, x), out="y", **options)), tmp_path)
    assert not mblt.cpu_nodes
    assert sqnr(ReferenceEvaluator(model).run(None, feeds)[0], Session(mblt.graph).run(feeds)["y"]) > 80


def test_the_shared_cases(shared, tmp_path):
    names = "dynamically_quantized_layers fused_convolutions group_normalization_operator padding_zeroed_by_where"
    names += " slice_assignment_between_layers transposed_convolution_same_with_output_padding video_convolutions"
    for name in names.split():
        built = Built(
            onnx.load(shared / f"cases/{name}.onnx"),
            tmp_path / name,
            draw=lambda random, t: random.uniform(-1, 1, t.shape) if t.is_float else random.random(t.shape) < 0.7,
        )
        assert built.worst_db() > 25 and built.package.figures.npu_mac_share == 1, name
