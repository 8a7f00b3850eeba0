"""Models to view, and their MBLT files."""

import numpy as np
import onnx

from nets import Net
from npumake import api
from npumake.graph.mblt import save_mblt


def write_mblt(model, path):
    source = path.with_suffix(".onnx")
    onnx.save(model, source)
    save_mblt(api.parse(source, "aries-rb", None, {}, api.read_options(None, None, None), 1), path)
    return path


def split_model():
    """Two unsupported nodes cut it into a head, a body and a tail. The second strands a convolution."""
    net = Net()
    x = net.CumSum(net.input("image", [1, 3, 16, 16]), np.int64(1), name="first_sum")
    x = net.Relu(net.conv(x, 3, 8, strides=[2, 2], name="stem"), name="stem_relu", out="features")
    x = net.CumSum(net.conv(x, 8, 8, name="middle"), np.int64(2), name="second_sum")
    return net.model(net.conv(x, 8, 2, size=1, name="last", out="result"))


def residual_model(nodes):
    """Blocks of five nodes, with a skip and a parallel branch."""
    net = Net()
    x = net.input("image", [1, 4, 8, 8])
    for block in range(nodes // 5):
        branches = net.Mul(net.Relu(net.conv(x, 4, 4, size=1)), net.Sigmoid(x))
        x = net.Add(branches, x, name=f"block_{block}_end")
    return net.model(x)


def many_headed_model(heads=11):
    """Its exported names differ only far from their ends. Each head's result crosses from the body to the tail."""
    net = Net()
    x, results = net.conv(net.input("image", [1, 3, 8, 8]), 3, 4), []
    for head in range(heads):
        scope = f"/model/heads.{head}/prediction_layers/final"
        y = net.conv(x, 4, head + 1, size=1, name=f"{scope}/Conv", out=f"{scope}/Conv_output_0")
        results.append(net.CumSum(y, np.int64(2), name=f"{scope}/CumSum", out=f"{scope}/CumSum_output_0"))
    return net.model(*results)
