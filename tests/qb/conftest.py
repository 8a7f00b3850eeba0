import numpy as np
import onnx
import pytest
from PIL import Image

from decoders import save_decoder, save_text
from nets import Net, attention, small_cnn, write_samples


def detector():
    """Its box decoding and its sort are a CPU tail."""
    net = Net()
    x = net.Relu(net.conv(net.input("image", [1, 3, 16, 16]), 3, 8, strides=[2, 2]))
    raw = net.conv(x, 8, 4, out="raw")
    grid = np.mgrid[:8, :8][None].astype(np.float32)
    centres = net.Mul(net.Add(net.Sigmoid(net.Slice(raw, [0], [2], [1])), grid), np.float32(2))
    sizes = net.Mul(net.Exp(net.Slice(raw, [2], [4], [1])), np.float32(4))
    return net.model(net.CumSum(net.Concat(centres, sizes, axis=1), 0, out="boxes"))


def transformer():
    net = Net()
    x = net.input("x", [1, 6, 8])
    x = net.Add(x, attention(net, x, 6, 8, 2)[0])
    x = net.Add(x, net.MatMul(net.Relu(net.MatMul(x, net.weights(8, 8))), net.weights(8, 8)))
    return net.model(net.MatMul(net.Relu(net.MatMul(x, net.weights(8, 8))), net.weights(8, 3), out="y"))


def pair():
    net = Net()
    return net.model(net.Add(*(net.conv(net.input(name, [1, 3, 16, 16]), 3, 4) for name in "ab"), out="y"))


def open_sized():
    net = Net()
    return net.model(net.conv(net.input("image", [1, 3, "height", "width"]), 3, 4, out="y"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with models, arrays and photos."""
    monkeypatch.chdir(tmp_path)
    for name, model in (
        ("net", small_cnn),
        ("det", detector),
        ("vit", transformer),
        ("pair", pair),
        ("open", open_sized),
    ):
        onnx.save(model(), f"{name}.onnx")
    write_samples(tmp_path / "calib", shape=(16, 16, 3))
    write_samples(tmp_path / "tokens", shape=(6, 8))
    save_decoder(tmp_path / "llama.onnx", layers=1)
    save_text(tmp_path / "text", words=20)
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/{number}.JPEG")
    return tmp_path
