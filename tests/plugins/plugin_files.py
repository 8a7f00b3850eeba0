"""Writes plugins, and builds models with them."""

import textwrap

from harness import Built
from nets import Net
from npumake import load
from npumake.plugins.scope import activated

OPENING = "import numpy as np\nfrom npumake.plugins import Tensor, decomposition, kernel, macs, shapes\n"
FLIP = """
@shapes("my.Flip")
def flip_shapes(x, *, axis):
    return x

@kernel("my.Flip")
def flip(x, *, axis):
    return np.flip(x, axis)
"""


def write_plugin(folder, text, name="ops.py"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(OPENING + textwrap.dedent(text))
    return folder / name


def built_with(plugins, model, folder, **settings):
    """`run` is loaded afresh, as an application would load it."""
    with activated(plugins):
        built = Built(model, folder, count=8, **settings)
    built.run = load(built.file, plugins=plugins).run
    return built


def around(middle, opset=18):
    """A convolution, `middle(net, x)`, and a larger convolution. Each call draws the same weights."""
    net = Net(opset)
    x = middle(net, net.conv(net.input("x", ["batch", 3, 8, 8]), 3, 4))
    return net.model(net.conv(x, 4, 8, out="y"))


def custom_flip(net, x):
    return net.Flip(x, domain="my", axis=3, name="flip")


def standard_flip(net, x):
    return net.Gather(x, list(range(8))[::-1], axis=3)
