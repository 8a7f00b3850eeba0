"""Statistics are right, and the same bits however the samples are ordered, grouped or shared among threads."""

import math
from functools import reduce

import numpy as np
import onnx
import pytest

from harness import Built, onnxruntime_of, parsed
from nets import small_cnn, write_samples
from npumake import api
from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.errors import collected_warnings
from npumake.graph import devices
from npumake.quantize.calibrate.statistics import save_statistics
from npumake.quantize.calibrate.sums import Sums
from npumake.quantize.derived_statistics import with_derived_statistics

GATED = """<ir_version: 8, opset_import: ["": 18]>
g (float[1, 50, 3] x) => (float[1, 50, 3] y)
<float[3, 3] w = {1, -2, 0.5, 3, 1, -1, 0.2, 0.7, 2}, float[3] b = {10, -1, 0}> {
    product = MatMul(x, w)
    biased = Add(product, b)
    gate = Sigmoid(biased)
    y = Mul(biased, gate)
}"""


def test_sums_are_near_the_truth_and_the_same_in_any_order_and_grouping():
    random = np.random.default_rng(0)
    terms = random.normal(size=(40, 500)) * np.exp2(random.integers(-70, 70, (40, 500)) * random.random(500))
    terms[:, :2] = [0, 1e77]

    def total(rows):
        return reduce(Sums.plus, (Sums.of([row]) for row in rows))

    shuffled = random.permutation(terms)
    whole, regrouped = total(terms), Sums.of(shuffled[:7]).plus(Sums.of(shuffled[7:]))
    assert [each.tobytes() for each in whole] == [each.tobytes() for each in regrouped]
    error = np.abs(whole.values() - [math.fsum(column) for column in terms.T])
    assert (error <= np.abs(terms).max(0) * 40 * 2.0**-32).all()


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    return Built(onnx.parser.parse_model(GATED), tmp_path_factory.mktemp("gated"), count=37)


def values_of(built, name):
    """[sample, position, channel]"""
    model = onnx.parser.parse_model(GATED)
    model.graph.output.append(onnx.ValueInfoProto(name=name))
    return built.outputs(onnxruntime_of(model.SerializeToString()), built.samples)[name][:, 0]


@pytest.mark.parametrize("name", ["biased", "product"])
def test_observed_and_derived_statistics_are_those_of_the_values(gated, name):
    values, seen = values_of(gated, name), with_derived_statistics(gated.statistics, gated.mblt.graph).tensors[name]
    assert (name in gated.statistics.tensors) == (name == "biased")
    np.testing.assert_allclose(seen.highs, -np.sort(-values.max(1), axis=0)[:8], atol=1e-5)
    np.testing.assert_allclose(seen.lows, np.sort(values.min(1), axis=0)[:8], atol=1e-5)
    np.testing.assert_allclose(seen.mean, values.mean((0, 1)), atol=1e-4)
    np.testing.assert_allclose(seen.power, np.square(values).mean((0, 1)), rtol=1e-4)
    assert seen.counts.sum() == (values.size if name == "biased" else 0)


def test_the_inside_of_a_function_is_derived_with_its_true_range(gated):
    values, seen = values_of(gated, "gate"), with_derived_statistics(gated.statistics, gated.mblt.graph).tensors["gate"]
    assert "gate" not in gated.statistics.tensors
    np.testing.assert_allclose([seen.lows[0], seen.highs[0]], [values.min((0, 1)), values.max((0, 1))], atol=1e-5)
    assert seen.percentiles(99) == (seen.lows.min(), seen.highs.max())


def test_neither_threads_nor_the_order_of_samples_changes_a_figure(gated):
    files = sorted(gated.data.sources[0].iterdir(), reverse=True)
    other = api.calibrate(gated.mblt.graph, Settings(), Data(tuple(files)), False, 3)
    for name, seen in gated.statistics.tensors.items():
        np.testing.assert_equal(vars(other.tensors[name]), vars(seen))


def test_without_a_gpu_the_cpu_calibrates_and_says_so(tmp_path):
    if devices.provider_of("gpu") != devices.CPU:
        pytest.skip("this machine has a GPU")
    write_samples(tmp_path / "calib")
    graph = parsed(small_cnn(), tmp_path).graph
    for device in ("cpu", "gpu"):
        with collected_warnings() as warnings:
            statistics = api.calibrate(graph, Settings(device=device), Data((tmp_path / "calib",)), False, 1)
        assert any("the CPU calibrates" in each for each in warnings) == (device == "gpu")
        save_statistics(statistics, tmp_path / device)
    assert (tmp_path / "cpu").read_bytes() == (tmp_path / "gpu").read_bytes()


def test_the_probe_names_the_first_provider_that_starts(monkeypatch):
    """The CPU's stands in for a GPU's."""
    monkeypatch.setattr(devices, "_GPUS", {"NoSuchExecutionProvider": {}, devices.CPU: {}})
    monkeypatch.setattr(devices, "CPU", "none")
    assert devices._working_gpu.__wrapped__() == "CPUExecutionProvider"
