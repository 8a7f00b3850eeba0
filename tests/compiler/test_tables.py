"""A table follows its function over any range, wherever the function bends."""

import numpy as np
import pytest

from harness import ALL_WIDE, Built, sqnr
from nets import Net
from npumake import numerics
from npumake.quantize.output_stage import MAX_POSITION, table_for

FUNCTIONS = {
    "abs": np.abs,
    "relu": lambda x: 2 * np.maximum(x, 0),
    "clip": lambda x: np.clip(x, -0.5, 6),
    "leaky": lambda x: np.maximum(x - 1, x / 10),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "hard swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "tanh": np.tanh,
    "square": np.square,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_range(name):
    function, random = FUNCTIONS[name], np.random.default_rng(0)
    for _ in range(60):
        low, high = random.choice([-1, -1, 0, 1e-7]) * 10 ** random.uniform(-1, 2), 10 ** random.uniform(0, 2)
        arguments = np.linspace(low, high, 999)
        exact = function(arguments)
        table = table_for(function, (low, high), (min(exact.min(), 0), exact.max()))
        position = np.rint((arguments - table.centre) / table.position_step).clip(-(1 << 15), MAX_POSITION).astype(int)
        inside = np.minimum(position, numerics.TABLE_END)
        read = numerics.interpolate(inside, table.points) * table.value_step + table.value_centre
        assert sqnr(exact, read + (position - inside) * table.onward_step) > 50, (low, high)


def test_the_magnitude_of_quiet_channels_beside_loud_ones(tmp_path):
    net, sizes = Net(), np.geomspace(0.01, 10, 8)[:, None, None]
    x = net.input("x", [1, 4, 64])
    real, imaginary = (net.Pow(net.Conv(x, net.weights(8, 4, 3) * sizes), 2.0) for _ in range(2))
    built = Built(net.model(net.Sqrt(net.Add(real, imaginary), out="y")), tmp_path, quantization=ALL_WIDE)
    expected, actual = built.expected()["y"], built.actual()["y"]
    assert min(sqnr(expected[:, :, each], actual[:, :, each]) for each in range(8)) > 25
