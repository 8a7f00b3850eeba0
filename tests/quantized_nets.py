"""Makes already quantized models, and compares their packages with them."""

import logging

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from harness import Built
from nets import Net
from npumake.toolchains.native.stored_weights import read_weights

UNUSED = "the calibration data were not used: the model is already quantized, and keeps its own scales"


class QuantizedNet(Net):
    def round(self, x, scale, zero_point=0, dtype=np.int8, out=None, **axis):
        parameters = np.float32(scale), np.asarray(zero_point, dtype)
        return self.DequantizeLinear(self.QuantizeLinear(x, *parameters, **axis), *parameters, out=out, **axis)

    def integers(self, *shape, axis=0, dtype=np.int8):
        """Weights over the type's whole range, with a scale for each position along `axis`."""
        stored = self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        scale = self.random.uniform(0.5, 1.5, shape[axis]) / 74 / np.sqrt(stored.size / shape[axis])
        return self.DequantizeLinear(stored, scale, np.zeros(shape[axis], dtype), axis=axis)

    def layer(self, x, inputs, outputs, size=3, **attributes):
        weights = self.integers(outputs, inputs // attributes.get("group", 1), size, size)
        return self.Conv(x, weights, self.random.normal(size=outputs) / 4, pads=[size // 2] * 4, **attributes)


def like_tflite(dtype):
    """Integers in NHWC at both ends, moves on integers, and a Relu that is only a scale's lower end."""
    net, least = QuantizedNet(), np.iinfo(dtype).min
    zero, middle = np.asarray(least, dtype), np.asarray(least + 128, dtype)
    x = net.DequantizeLinear(net.Transpose(net.input("x", [1, 8, 8, 3], dtype), perm=[0, 3, 1, 2]), 1 / 64, middle)
    x = net.MaxPool(net.QuantizeLinear(net.layer(x, 3, 8), 0.015, zero), kernel_shape=[2, 2], strides=[2, 2])
    x = net.DequantizeLinear(net.Reshape(x, [1, -1]), 0.015, zero)
    return net.model(net.QuantizeLinear(net.MatMul(x, net.integers(128, 10, axis=1)), 0.02, zero + 40, out="y"))


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, model):
        self._samples = iter(samples_for(model, 16, seed=5))

    def get_next(self):
        return next(self._samples, None)


def samples_for(model, count, seed):
    random = np.random.default_rng(seed)
    shapes = {each.name: [d.dim_value for d in each.type.tensor_type.shape.dim] for each in model.graph.input}
    return [{name: random.normal(size=s).astype(np.float32) for name, s in shapes.items()} for _ in range(count)]


def by_onnxruntime(model, folder, **options):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "float.onnx")
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(folder / "float.onnx", folder / "quantized.onnx", _Samples(model), **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(folder / "quantized.onnx")


def kept(model, folder, target="aries-rb", **settings):
    """The folder of samples is empty, so the build fails if it is read."""

    def draw(random, tensor):
        if tensor.is_float:
            return random.normal(size=tensor.shape)
        return random.integers(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max, tensor.shape, endpoint=True)

    built = Built(model, folder, target, draw=draw, count=0, **settings)
    built.warnings.remove(UNUSED)
    return built


def constants_of(model):
    return {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}


def maker_of(model, name):
    return next(node for node in model.graph.node if name in node.output)


def steps_apart(built, model):
    """For each element of each output, in steps of the output's own scale."""
    expected, actual, constants, found = built.expected(), built.actual(), constants_of(model), []
    for name, want in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (want.dtype, want.shape)
        assert len(np.unique(want)) > 8, "the test's model saturates"
        step = constants[maker_of(model, name).input[1]] if want.dtype.kind == "f" else 1
        found.append(np.rint(np.abs(want.astype(np.float64) - actual[name]) / step).ravel())
    return np.concatenate(found)


def assert_like_source(built, model, steps=1):
    """The NPU rounds ties up and ONNX rounds them to even, so a few values may differ."""
    apart = steps_apart(built, model)
    assert apart.max() <= steps
    assert apart.mean() < 0.2 * steps


def package_weights(built):
    """By node: the integers in the package's own bytes, their bits, their scales, and how the input is stored."""
    names = {node.output.name: node.name for node in built.mblt.graph.nodes}
    return {
        names[output]: (
            read_weights(w.blocks, w.shape, built.binary.constants),
            w.blocks[0].bits,
            w.scale / w.source.scale.max(),
            w.source,
        )
        for output, w in built.annotation.weights.items()
    }
