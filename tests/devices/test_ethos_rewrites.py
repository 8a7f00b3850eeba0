"""The rewrites of a quantized graph change its operators, and none of its results."""

import numpy as np
import pytest
from device_builds import ALL_NARROW, job_for

from nets import Net
from npumake.quantize.per_tensor.simulate import Simulation
from npumake.toolchains.rewrites.simplify import simplified


def shuffled(net, x):
    return net.Reshape(net.Transpose(net.Reshape(x, [1, 2, 4, 6, 6]), perm=[0, 2, 1, 3, 4]), [1, 8, 6, 6])


def shuffled_and_split(net, x):
    kept, read = net.Split(shuffled(net, x), [4, 4], axis=1, outputs=2)
    return net.Concat(kept, net.conv(read, 4, 4, size=1), axis=1)


def focus(net, x, corners=((0, 0), (1, 0), (0, 1), (1, 1))):
    rows = [net.Slice(x, [first], [6], [2], [2]) for first in (0, 1)]
    return net.Concat(*(net.Slice(rows[row], [column], [6], [3], [2]) for row, column in corners), axis=1)


def pad(net, x, fill=0.0):
    return net.Pad(x, [0, 0, 1, 0, 0, 0, 1, 2], fill)


CASES = {
    "shuffle before a convolution": (lambda n, x: n.conv(shuffled(n, x), 8, 4), "Conv"),
    "shuffle before a depthwise one": (lambda n, x: n.conv(shuffled(n, x), 8, 8, group=8), "Conv Conv"),
    "ShuffleNet's unit": (shuffled_and_split, "Conv Conv Concat"),
    "few channels for a large kernel": (lambda n, x: n.conv(n.Gather(x, [5, 1], axis=1), 2, 8), "Conv Conv"),
    "a channel twice": (lambda n, x: n.conv(n.Gather(x, [1, 1, 0, 2, 3, 4, 5, 6], axis=1), 8, 4), "Conv Conv"),
    "a run of channels": (lambda n, x: n.Gather(n.Reshape(x, [2, 1, 4, 6, 6]), 1, axis=0), "Slice"),
    "moved pixels": (lambda n, x: n.Reshape(n.Transpose(x, perm=[0, 2, 1, 3]), [1, 8, 6, 6]), "Transpose Reshape"),
    "Focus": (focus, "Conv"),
    "Pad before a convolution": (lambda n, x: n.conv(pad(n, x), 8, 4), "Conv"),
    "Pad with ones": (lambda n, x: n.conv(pad(n, x, 1.0), 8, 4), "Pad Conv"),
    "Pad before a mean": (lambda n, x: n.AveragePool(pad(n, x), kernel_shape=[3, 3]), "AveragePool"),
    "Pad before an uncounted one": (
        lambda n, x: n.AveragePool(pad(n, x), kernel_shape=[4, 4], pads=[1] * 4),
        "Pad AveragePool",
    ),
    "Pad before a maximum": (lambda n, x: n.MaxPool(pad(n, x), kernel_shape=[3, 3]), "Pad MaxPool"),
    "Pad between Relu and a maximum": (lambda n, x: n.MaxPool(pad(n, n.Relu(x)), kernel_shape=[3, 3]), "Relu MaxPool"),
    "two Transposes": (lambda n, x: n.Transpose(n.Transpose(x, perm=[1, 2, 3, 0]), perm=[0, 2, 1, 3]), "Transpose"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_rewrite_is_made_where_it_is_exact(tmp_path, case):
    (grow, ops), net = CASES[case], Net()
    model = net.model(grow(net, net.conv(net.input("x", [1, 3, 6, 6]), 3, 8)))
    prepared = job_for(model, tmp_path, "ethos-u55-128", count=4, quantization=ALL_NARROW)
    body = simplified(prepared.job.bodies[0])
    assert [node.op for node in body.graph.nodes[1:]] == ops.split()
    assert body.sources.keys() == {node.name for node in body.graph.nodes}
    assert set(body.sources.values()) <= set(prepared.job.bodies[0].sources.values())
    name, sample = model.graph.output[0].name, prepared.samples[0]
    # Float sums in another order may fall on the other side of a tie.
    apart = np.abs(Simulation(body).run(sample)[name] - prepared.simulated(sample)[name]) / body.grids[name].scale
    assert apart.max() < 1.01 and apart.mean() < 0.02
