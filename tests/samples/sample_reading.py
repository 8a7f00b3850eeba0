"""Reads samples as a build does, for a model of a few nodes."""

import onnx

from nets import Net
from npumake import api
from npumake.config.data import Data
from npumake.data.samples import Reader


def imported(model, folder):
    onnx.save(model, folder / "model.onnx")
    return api.import_model(folder / "model.onnx", {}, None, 1)


def one_conv(shape=(1, 3, 6, 8), channels_last=False):
    net = Net()
    x = net.input("image", list(shape))
    x = net.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x
    return net.model(net.conv(x, shape[3 if channels_last else 1], 4))


def tensors_of(graph, source, limit=None, **config):
    reader = Reader(graph, api.read_options(None, config, None))
    return [reader.prepare(sample).tensors for sample in reader.samples(Data((source,), limit))]
