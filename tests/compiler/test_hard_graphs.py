"""Graphs that break other compilers."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import ALL_WIDE, Built, parsed, sqnr
from nets import Net, small_cnn
from npumake import api
from npumake.errors import NpumakeError, collected_warnings
from npumake.frontends import limits
from npumake.graph import storage
from npumake.graph.mblt import load_mblt, save_mblt

RIGHT_DB = 25


def right(model, folder, **options):
    built = Built(model, folder, **options)
    assert built.worst_db() > RIGHT_DB
    assert not {"Conv", "ConvTranspose"} & set(built.cpu_ops)
    return built


def exactly(model, folder, values):
    """The one output for these values of the one input, at 16 bits."""
    built = Built(model, folder, draw=lambda _, tensor: np.reshape(values, tensor.shape), quantization=ALL_WIDE)
    assert not built.cpu_ops
    return next(iter(built.run(built.samples[0]).values()))


@pytest.mark.parametrize("opset", [7, 8, 9, 10, 11, 12, 13, 15, 17, 19, 21, 23, onnx.defs.onnx_opset_version()])
def test_every_opset(tmp_path, opset):
    def model(version):
        net = Net(opset=version)
        x = net.conv(net.input("x", [1, 3, 8, 8]), 3, 8)
        x = net.BatchNormalization(x, *net.random.uniform(0.5, 1.5, (4, 8)))
        x = net.Clip(x, min=0.0, max=6.0) if version < 11 else net.Clip(x, 0.0, 6.0)
        pads = [0, 0, 1, 1] * 2
        x = net.Pad(x, pads=pads) if version < 11 else net.Pad(x, pads)
        twice = [1.0, 1.0, 2.0, 2.0]
        x = net.Upsample(x, scales=twice) if version < 9 else net.Upsample(x, twice) if version < 10 else x
        return net.model(net.AveragePool(net.conv(x, 8, 4), kernel_shape=[2, 2], out="y"))

    built = Built(model(opset), tmp_path)
    assert not built.cpu_ops
    onnx.save(model(min(opset, 23)), tmp_path / "model.onnx")  # onnxruntime lags behind ONNX.
    assert built.worst_db() > RIGHT_DB
    built.export()


def test_softmax_keeps_its_opsets_meaning(tmp_path):
    net = Net(opset=11)
    built = right(net.model(net.Softmax(net.input("x", [2, 3, 4]), out="y")), tmp_path)
    np.testing.assert_allclose(built.actual()["y"].sum((2, 3)), 1, atol=1e-3)


@pytest.mark.parametrize("form", ["inputs", "Constant"])
def test_weights_are_no_inputs(tmp_path, form):
    model = small_cnn()
    weights = list(model.graph.initializer)
    if form == "inputs":
        model.graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in weights)
    else:
        nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in weights] + list(model.graph.node)
        model.graph.CopyFrom(helper.make_graph(nodes, "net", model.graph.input, model.graph.output))
    built = right(model, tmp_path)
    assert [each.name for each in built.package.inputs] == ["image"]
    assert not built.cpu_ops


def open_model(shape):
    net = Net()
    x = net.Relu(net.conv(net.input("x", shape), 3, 4))
    batch = net.Unsqueeze(net.Gather(net.Shape(x), 0), [0])
    return net.model(net.Reshape(x, net.Concat(batch, [-1], axis=0)))


@pytest.mark.parametrize("size", ["batch", 0, -1, None])
def test_an_open_batch_becomes_one_and_shape_chains_fold(tmp_path, size):
    with collected_warnings() as notices:
        mblt = parsed(open_model([size, 3, 6, 6]), tmp_path)
    assert (
        [node.op for node in mblt.graph.nodes] == [node.op for node in mblt.body.nodes] == ["Conv", "Relu", "Reshape"]
    )
    assert mblt.graph.outputs[0].shape == (1, 144)
    assert [each for each in notices if "batch" in each]


def test_another_open_size_names_the_setting(tmp_path):
    with pytest.raises(NpumakeError, match=r'(?s)"x".*height.*inputs: \{x: \{shape: \['), collected_warnings():
        parsed(open_model([1, 3, "height", 6]), tmp_path)
    right(open_model([1, 3, "height", 6]), tmp_path, inputs={"x": {"shape": [1, 3, 5, 6]}})


def test_external_data(tmp_path):
    (tmp_path / "old").mkdir()
    onnx.save(small_cnn(), tmp_path / "old/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    folder = shutil.move(tmp_path / "old", tmp_path / "new")
    assert len(api.import_model(folder / "m.onnx", {}, None, 1).nodes) == len(small_cnn().graph.node)

    data = (folder / "m.data").read_bytes()
    (folder / "m.data").write_bytes(data[:-8])
    with pytest.raises(NpumakeError, match=r"m\.data.*(truncated|short)"):
        api.import_model(folder / "m.onnx", {}, None, 1)
    (folder / "m.data").unlink()
    with pytest.raises(NpumakeError, match=r"m\.data"):
        api.import_model(folder / "m.onnx", {}, None, 1)

    (tmp_path / "m.data").write_bytes(data)
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = "../m.data" if entry.key == "location" else entry.value
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(NpumakeError, match="folder"):
        api.import_model(folder / "m.onnx", {}, None, 1)


def test_weights_too_large_for_one_file_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_EMBEDDED_BYTES", 1000)
    mblt = parsed(small_cnn(), tmp_path)
    save_mblt(mblt, tmp_path / "out/model.mblt")
    assert len(list((tmp_path / "out").iterdir())) == 2
    loaded = load_mblt(shutil.move(tmp_path / "out", tmp_path / "moved") / "model.mblt")
    assert loaded.graph.weights.keys() == mblt.graph.weights.keys() != set()
    for name, array in mblt.graph.weights.items():
        np.testing.assert_array_equal(loaded.graph.weights[name], array)


@pytest.mark.parametrize(
    ("options", "width", "pads"),
    [
        ({"auto_pad": "SAME_UPPER", "dilations": [2]}, 22, [2, 2]),
        ({"auto_pad": "SAME_LOWER", "strides": [2]}, 22, [1, 0]),
    ],
)
def test_auto_pad(tmp_path, options, width, pads):
    def model(**attributes):
        net = Net()
        return net.model(net.Conv(net.input("x", [1, 2, width]), net.weights(4, 2, 3), **attributes))

    built = Built(model(**options), tmp_path)
    onnx.save(model(**{k: v for k, v in options.items() if k != "auto_pad"}, pads=pads), tmp_path / "model.onnx")
    assert built.worst_db() > RIGHT_DB
    assert not built.cpu_ops


def test_average_pool_with_ceil_mode_and_counted_padding(tmp_path):
    net = Net(opset=19)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1}
    y = exactly(net.model(net.AveragePool(net.input("x", [1, 1, 4, 4]), **window)), tmp_path, np.arange(1, 17))
    assert y.ravel()[-1] == pytest.approx(4.0, abs=0.01)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("half_pixel", [0, 0.25, 0.75, 1]), ("asymmetric", [0, 0.5, 1, 1]), ("align_corners", [0, 1 / 3, 2 / 3, 1])],
)
def test_linear_resize(tmp_path, mode, expected):
    net = Net()
    y = net.Resize(
        net.input("x", [1, 1, 1, 2]), "", "", [1, 1, 1, 4], mode="linear", coordinate_transformation_mode=mode
    )
    np.testing.assert_allclose(exactly(net.model(y), tmp_path, [0, 1]).ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize("outputs", [4, 6])
def test_transposed_convolution_then_batch_norm(tmp_path, outputs, group):
    net = Net()
    weights, x = net.weights(4, outputs // group, 3, 3), net.input("x", [1, 4, 5, 5])
    y = net.ConvTranspose(x, weights, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1], group=group)
    gamma = 10.0 ** np.arange(outputs)
    built = right(net.model(net.BatchNormalization(y, gamma, *np.ones((3, outputs)), out="y")), tmp_path)
    expected, actual = built.expected()["y"], built.actual()["y"]
    assert min(sqnr(expected[:, :, each], actual[:, :, each]) for each in range(outputs)) > RIGHT_DB
    assert len(built.annotation.weights["y"].scale) == outputs


@pytest.mark.parametrize(("group", "outputs"), [(4, 12), (2, 6)])
def test_each_input_channel_reaches_only_its_group(tmp_path, group, outputs):
    net = Net()
    built = right(net.model(net.conv(net.input("x", [1, 4, 7, 7]), 4, outputs, group=group, out="y")), tmp_path)
    changed = built.unseen[0]["x"].copy()
    changed[:, 0] *= -1
    moved = (built.run({"x": changed})["y"] != built.run(built.unseen[0])["y"]).any((0, 2, 3))
    assert moved.tolist() == [channel < outputs // group for channel in range(outputs)]


def branch(op, name):
    result = helper.make_tensor_value_info(f"{op}_result", TensorProto.FLOAT, None)
    return helper.make_graph([helper.make_node(op, [name], [result.name])], op, [], [result])


@pytest.mark.parametrize("constant", [False, True])
def test_a_tensor_read_only_inside_a_branch(tmp_path, constant):
    net = Net()
    x = net.input("x", [1, 3, 8, 8])
    inner, other = net.conv(x, 3, 4), net.conv(x, 3, 2)
    condition = np.array(True) if constant else net.Greater(net.ReduceMax(x, keepdims=0), 2.6)
    y = net.If(condition, then_branch=branch("Relu", inner), else_branch=branch("Neg", inner))
    assert ("If" in right(net.model(y, other), tmp_path).cpu_ops) != constant


def test_a_tensor_read_only_inside_a_loop(tmp_path):
    net = Net()
    x = net.input("x", [1, 3, 8, 8])
    inner, start = net.conv(x, 3, 4), net.conv(x, 3, 4)
    kinds = {"i": TensorProto.INT64, "on": TensorProto.BOOL, "sum": TensorProto.FLOAT}
    kinds |= {"still": TensorProto.BOOL, "more": TensorProto.FLOAT}
    ports = [helper.make_tensor_value_info(n, k, None if k == TensorProto.FLOAT else []) for n, k in kinds.items()]
    steps = [helper.make_node("Identity", ["on"], ["still"]), helper.make_node("Add", ["sum", inner], ["more"])]
    y = net.Loop(np.array(3), np.array(True), start, body=helper.make_graph(steps, "body", ports[:3], ports[3:]))
    assert right(net.model(y), tmp_path).cpu_ops == ["Loop"]


def test_odd_names_are_kept_apart_and_shown_as_they_are(tmp_path):
    names, net = ["a/b", "a_b", "A_b", "../입력:0", "<script>", "n" * 300, ""], Net()
    x = net.input("../in:0", [1, 3, 6, 6])
    outputs = [net.conv(x, 3, 2, name=name, out=name or None) for name in names]
    built = right(net.model(*outputs), tmp_path / "work")
    assert [each.name for each in built.package.outputs] == outputs
    assert [node["name"] for node in api.report_partition(built.mblt).to_json()["nodes"]][:-1] == names[:-1]
    assert [path.name for path in tmp_path.iterdir()] == ["work"]


def test_an_input_that_is_also_an_output(tmp_path):
    net = Net()
    x = net.input("x", [1, 3, 6, 6])
    model = net.model(net.conv(x, 3, 2))
    model.graph.output.append(model.graph.input[0])
    built = right(model, tmp_path)
    np.testing.assert_array_equal(built.run(built.unseen[0])["x"], built.unseen[0]["x"])
    built.export()


def test_the_split_has_no_cycle(tmp_path):
    net = Net()
    a = net.conv(net.input("x", [1, 3, 8, 8]), 3, 4)
    built = right(net.model(net.Add(a, net.CumSum(a, 2))), tmp_path)
    assert [(each.kind, len(each.nodes)) for each in built.mblt.segments] == [("npu_body", 1), ("cpu_tail", 2)]


def test_every_obstacle_is_reported(tmp_path):
    net = Net()
    x = net.conv(net.input("x", [1, 2, 40, 40]), 2, 2)
    outputs = [net.Conv(x, net.weights(1, 2, 33, 33), name="huge"), net.Warp(x, domain="my", name="warp")]
    with collected_warnings():
        mblt = parsed(net.model(*outputs, net.Bend(x, domain="my", name="bend")), tmp_path)
    reasons = {node["name"]: node["reasons"] for node in api.report_partition(mblt).to_json()["nodes"]}
    assert [(r["rule"], r["actual"], r["limit"]) for r in reasons["huge"]] == [
        ("kernel taps", "1,089", "at most 1,024")
    ]
    assert [reasons[name][0]["actual"] for name in ("warp", "bend")] == ["my.Warp", "my.Bend"]
    assert all(reason["remedy"] for each in reasons.values() for reason in each)


def test_nothing_for_the_npu_is_an_error(tmp_path):
    net = Net()
    with pytest.raises(NpumakeError, match="nothing in this model can run on the NPU"):
        parsed(net.model(net.CumSum(net.input("x", [1, 4]), 1)), tmp_path)


def test_absurd_models_are_refused(tmp_path, monkeypatch):
    net = Net()
    with pytest.raises(NpumakeError, match="over the limit of 1,073,741,824 elements"):
        parsed(net.model(net.Relu(net.input("x", [1, 3, 1 << 15, 1 << 15]))), tmp_path)

    inner = branch("Relu", "x")
    for depth in range(limits.MAX_SUBGRAPH_DEPTH):
        result = helper.make_tensor_value_info(f"r{depth}", TensorProto.FLOAT, None)
        node = helper.make_node("If", ["c"], [result.name], then_branch=inner, else_branch=branch("Neg", "x"))
        inner = helper.make_graph([node], "level", [], [result])
    net = Net()
    net.input("x", [1])
    y = net.If(net.input("c", [], bool), then_branch=inner, else_branch=branch("Neg", "x"))
    with pytest.raises(NpumakeError, match="nests subgraphs 17 deep; the limit is 16"):
        parsed(net.model(y), tmp_path)

    monkeypatch.setattr(limits, "MAX_NODES", 5)
    with pytest.raises(NpumakeError, match="the limit is 5"):
        parsed(small_cnn(), tmp_path)
