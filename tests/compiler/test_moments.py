"""Norms as TensorFlow and Keras spell them survive an input that is far from centred."""

import numpy as np
import pytest

from harness import Built, parsed
from nets import Net

WIDTH = 32


def mean_of(net, x, axis=-1):
    return net.ReduceMean(x, [axis])


def variance_by_moments(net, x, mean, axis=-1):
    return net.Sub(mean_of(net, net.Mul(x, x), axis), net.Pow(mean, 2.0))


def variance_by_differences(net, x, mean):
    centred = net.Sub(x, mean)
    return mean_of(net, net.Mul(centred, centred))


VARIANCES = {
    "moments": variance_by_moments,
    "clamped moments": lambda net, x, mean: net.Max(variance_by_moments(net, x, mean), 0.0),
    "differences": variance_by_differences,
}
NORMS = {
    "less": lambda net, x, mean, gain, bias: net.Add(net.Mul(x, gain), net.Sub(bias, net.Mul(mean, gain))),
    "negated": lambda net, x, mean, gain, bias: net.Add(net.Mul(x, gain), net.Add(net.Mul(net.Neg(mean), gain), bias)),
    "no bias": lambda net, x, mean, gain, _: net.Add(net.Mul(net.Neg(mean), gain), net.Mul(gain, x)),
    "centred": lambda net, x, mean, gain, bias: net.Add(net.Mul(net.Sub(x, mean), gain), bias),
}


@pytest.mark.parametrize(("variance", "norm"), list(zip([*VARIANCES, "moments"], NORMS, strict=True)))
def test_each_spelling_is_centred(tmp_path, variance, norm):
    net = Net()
    x = net.Add(net.MatMul(net.input("x", [1, 6, WIDTH]), net.weights(WIDTH, WIDTH)), np.full(WIDTH, 40.0))
    mean = mean_of(net, x)
    deviation = net.Sqrt(net.Add(VARIANCES[variance](net, x, mean), 1e-3))
    gain = net.Mul(net.Reciprocal(deviation), net.random.uniform(0.5, 1.5, WIDTH))
    y = NORMS[norm](net, x, mean, gain, net.random.normal(size=WIDTH))
    built = Built(net.model(net.MatMul(y, net.weights(WIDTH, WIDTH), out="y")), tmp_path, count=12)
    assert built.cpu_ops == []
    assert built.worst_db() > 25


def test_means_over_different_axes_are_no_variance(tmp_path):
    net = Net()
    x = net.MatMul(net.input("x", [1, WIDTH, WIDTH]), net.weights(WIDTH, WIDTH))
    graph = parsed(net.model(variance_by_moments(net, x, mean_of(net, x), axis=1)), tmp_path).graph
    assert graph.producer[graph.outputs[0]].op == "Sub"
