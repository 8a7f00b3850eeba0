"""Models that the usual tools have quantized keep their scales and their integers, and need no samples."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

from harness import Built, onnxruntime_of, sqnr
from nets import Net, small_cnn, small_transformer
from quantized_nets import (
    assert_like_source,
    by_onnxruntime,
    constants_of,
    kept,
    maker_of,
    package_weights,
    samples_for,
)

INT8, UINT8 = QuantType.QInt8, QuantType.QUInt8


def embedded_transformer():
    """Its residual stream starts at a layer, as it does in ViT."""
    model, net = small_transformer(), Net()
    net.MatMul(
        net.input("patches", [1, 10, 12]), net.constant(net.weights(16, 12).T, "embedding"), out="x", name="embed"
    )
    model.graph.node.insert(0, net.nodes[0])
    model.graph.initializer.extend(net.initializers)
    model.graph.input[0].CopyFrom(net.inputs[0])
    return model


def branching():
    """Every operator that onnxruntime has an integer form of."""
    net = Net()
    x = net.LeakyRelu(net.conv(net.input("image", [1, 3, 12, 12]), 3, 8))
    x = net.Clip(net.conv(x, 8, 8, group=8), 0.0, 6.0)
    gate = net.Sigmoid(net.conv(net.GlobalAveragePool(x), 8, 8, 1))
    x = net.Concat(net.Mul(x, gate), net.Add(net.conv(x, 8, 8, group=2), x), axis=1)
    x = net.AveragePool(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), kernel_shape=[3, 3], strides=[3, 3])
    x = net.Relu(net.Gemm(net.Flatten(x), net.weights(24, 64), net.weights(24), transB=1))
    return net.model(net.Softmax(net.MatMul(x, net.weights(10, 24).T), out="y"))


@pytest.mark.parametrize(
    ("activations", "weights", "per_channel", "bits"),
    [(INT8, INT8, True, 8), (UINT8, INT8, False, 8), (UINT8, UINT8, False, 16), (QuantType.QUInt16, INT8, True, 8)],
)
def test_the_package_holds_the_sources_scales_and_integers(tmp_path, activations, weights, per_channel, bits):
    model = by_onnxruntime(
        small_cnn(), tmp_path, activation_type=activations, weight_type=weights, per_channel=per_channel
    )
    built, constants = kept(model, tmp_path), constants_of(model)
    found, layers = package_weights(built), [node for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    assert len(layers) == len(found) == 4
    for node in layers:
        integers, held_bits, scale, x = found[node.name]
        given, given_scale, zero_point = (constants[name] for name in maker_of(model, node.input[1]).input)
        given = given.astype(int) - zero_point.reshape(-1, *[1] * (given.ndim - 1))
        np.testing.assert_array_equal(np.moveaxis(integers, 3, 1).reshape(given.shape), given)
        np.testing.assert_allclose(scale, np.broadcast_to(given_scale, scale.shape), rtol=3e-7)
        x_scale, x_zero = (constants[name] for name in maker_of(model, node.input[0]).input[1:])
        assert (x.scale.tolist(), x.bits) == ([x_scale], 8 * x_zero.itemsize)
        assert int(x.zero_point[0]) - np.iinfo(x.zero_point.dtype).min == int(x_zero) - np.iinfo(x_zero.dtype).min
        assert held_bits == bits or np.abs(given).max() <= 128
    assert (built.cpu_ops, built.warnings) == ([], [])
    assert built.package.figures.int8_mac_share == (activations != QuantType.QUInt16 and bits == 8)
    assert_like_source(built, model, steps=2 if activations == QuantType.QUInt16 else 1)
    built.assert_exact()


@pytest.mark.parametrize(
    ("form", "opset"), [(QuantFormat.QDQ, 18), (QuantFormat.QOperator, 18), (QuantFormat.QOperator, 12)]
)
def test_both_of_onnxruntimes_formats_run_whole_on_the_npu(tmp_path, form, opset):
    source = branching()
    source.opset_import[0].version = opset
    # Weights of 7 bits, with which onnxruntime's own integer kernels cannot saturate.
    model = by_onnxruntime(
        source, tmp_path, quant_format=form, activation_type=UINT8, per_channel=True, reduce_range=True
    )
    built = kept(model, tmp_path)
    assert (built.cpu_ops, built.warnings, built.package.figures.int8_mac_share) == ([], [], 1)
    assert_like_source(built, model, steps=2)
    built.assert_exact()


@pytest.mark.parametrize("operators", [None, ["MatMul"]])
def test_a_transformer_needs_no_samples_where_it_is_left_in_float(tmp_path, operators):
    model = by_onnxruntime(embedded_transformer(), tmp_path, op_types_to_quantize=operators)
    built = kept(model, tmp_path)
    floats = built.outputs(onnxruntime_of(tmp_path / "float.onnx"))["y"]
    assert (built.package.figures.npu_mac_share, built.package.figures.int8_mac_share) == (1, 1)
    assert built.worst_db() > sqnr(floats, built.expected()["y"]) + 3


def test_the_export_is_the_source_again(tmp_path):
    model = by_onnxruntime(branching(), tmp_path, per_channel=True)
    built = kept(model, tmp_path)
    exported = onnx.load(built.export())

    def matrices(model):
        return sorted(a.tobytes() for a in constants_of(model).values() if a.dtype == np.int8 and a.ndim > 1)

    def scales(model):
        constants = constants_of(model)
        return sorted(float(constants[n.input[1]]) for n in model.graph.node if n.op_type == "QuantizeLinear")

    assert matrices(exported) == matrices(model) != []
    assert scales(exported) == scales(model)
    np.testing.assert_allclose(built.outputs(onnxruntime_of(built.export()))["y"], built.expected()["y"], atol=1 / 250)


@pytest.mark.parametrize("settings", [{}, {"weight_bits": 4}])
@pytest.mark.parametrize("make", [branching, embedded_transformer])
def test_our_own_export_compiles_to_the_same_weights(tmp_path, make, settings):
    first = Built(make(), tmp_path / "first", count=8, quantization=settings)
    second = kept(onnx.load(first.export()), tmp_path / "second")
    before, after = ({name: w[:2] for name, w in package_weights(each).items()} for each in (first, second))
    np.testing.assert_equal(after, before)
    assert second.package.figures.npu_mac_share == 1
    assert second.worst_db() > 32


def test_a_symmetric_export_compiles_to_the_same_results(tmp_path):
    settings = {"profile": "symmetric", "mixed_precision": False}
    first = Built(branching(), tmp_path / "first", count=8, quantization=settings)
    second = kept(onnx.load(first.export()), tmp_path / "second")
    assert second.package.figures.npu_mac_share == 1
    assert sqnr(first.actual()["y"], second.actual(first.unseen)["y"]) > 45


@pytest.mark.slow
@pytest.mark.parametrize("make", [branching, embedded_transformer])
def test_nncf(tmp_path, make):
    nncf = pytest.importorskip("nncf")
    source = make()
    kind = nncf.ModelType.TRANSFORMER if make is embedded_transformer else None
    model = nncf.quantize(source, nncf.Dataset(samples_for(source, 16, 5)), model_type=kind, subset_size=16)
    built = kept(model, tmp_path)
    floats = built.outputs(onnxruntime_of(make().SerializeToString()))["y"]
    assert built.package.figures.npu_mac_share == 1
    assert built.worst_db() > sqnr(floats, built.expected()["y"]) + 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("converted", [False, True])
def test_pytorch_after_quantization_aware_training(tmp_path, converted):
    torch = pytest.importorskip("torch")
    from torch import nn
    from torch.ao import quantization as ao

    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(200, 10),
    )
    module, image = nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub()), torch.randn(8, 3, 16, 16)
    module.qconfig = ao.get_default_qat_qconfig("x86", version=0)
    module = ao.prepare_qat(ao.fuse_modules_qat(module, [["1", "2"], ["4", "5"]]))
    module(image)
    module.eval().apply(ao.disable_observer)
    file = tmp_path / "torch.onnx"
    torch.onnx.export(ao.convert(module) if converted else module, (image[:1],), file, dynamo=False, opset_version=13)
    built = kept(onnx.load(file), tmp_path)
    assert (built.cpu_ops, built.package.figures.int8_mac_share) == ([], 1)
    assert built.worst_db() > 45
