"""Writes small Darknet networks, and weights for any."""

import struct

import numpy as np

from npumake import api
from npumake.config.settings import InputSetting
from npumake.frontends.darknet.network import Convolution
from npumake.frontends.darknet.parsing import read_network
from npumake.frontends.source.source import source_of
from npumake.graph.session import Session

HEADERS = {16: struct.pack("<4i", 0, 1, 0, 1234), 20: struct.pack("<3iq", 0, 2, 5, 1234)}


def section(kind, **keys):
    return f"[{kind}]\n" + "".join(f"{key.rstrip('_')}={value}\n" for key, value in keys.items()) + "\n"


def conv(filters, size=3, activation="leaky", batch_normalize=1, stride=1, **keys):
    keys |= {"batch_normalize": batch_normalize, "stride": stride}
    return section("convolutional", filters=filters, size=size, pad=1, activation=activation, **keys)


def head(mask, activation="linear", **keys):
    yolo = section("yolo", mask=mask, anchors="6,9,  14,10, 20,30, 40,24", classes=3, num=4, jitter=".3", **keys)
    return conv(16, 1, activation, 0) + yolo


NET = section("net", batch=64, width=48, height=32, channels=3, learning_rate=0.001)
V4 = "".join(
    [
        NET,
        conv(8, 3, "mish", stride=2),
        conv(8, 3, "swish"),
        section("route", layers=-1, groups=2, group_id=1),
        conv(4, 3, "relu", groups=4),
        section("route", layers="-1, -2"),
        section("dropout", probability=0.15),
        section("shortcut", from_=-5, activation="linear"),
        section("maxpool", size=2, stride=2),
        section("maxpool", size=2, stride=1),
        conv(8, 1),
        section("maxpool", size=5, stride=1),
        section("route", layers=-2),
        section("maxpool", size=13, stride=1),
        section("route", layers="-1,-3,-4"),
        head("2,3", scale_x_y=1.2),
        section("route", layers=9),
        section("upsample", stride=2),
        section("route", layers="-1, 6"),
        head("0,1", scale_x_y=1.05),
    ]
)
"""Every kind of layer in YOLOv3, v4, their tiny forms and Yolo-Fastest. Its heads are conv_14 and conv_19."""


def write_model(folder, text=V4, header=20):
    """Gives the .cfg. The weights keep the activations' magnitude through any depth."""
    folder.mkdir(parents=True, exist_ok=True)
    (cfg := folder / "net.cfg").write_text(text)
    random, network = np.random.default_rng(0), read_network(source_of(cfg))
    residual = {layer.inputs[0] for layer in network.layers if layer.name.startswith("shortcut")}
    with cfg.with_suffix(".weights").open("wb") as file:
        file.write(HEADERS[header])
        for layer in network.layers:
            if isinstance(layer.operation, Convolution):
                shape, gain = layer.operation.filters, 0.3 if layer in residual else 1.2
                ranges = [(-0.3, 0.3), (0.8 * gain, 1.2 * gain), (-0.2, 0.2), (0.6, 1.4)]
                for low, high in ranges[: 4 if layer.operation.normalized else 1]:
                    random.uniform(low, high, shape[0]).astype("<f4").tofile(file)
                (random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype("<f4").tofile(file)
    return cfg


def imported(cfg, shape=None, **options):
    return api.import_model(cfg, {"data": InputSetting(shape)} if shape else {}, None, 1, options)


def image(graph):
    return np.random.default_rng(1).random(graph.inputs[0].shape, np.float32)


def outputs(graph):
    return Session(graph).run({"data": image(graph)})
