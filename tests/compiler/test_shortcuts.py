"""What makes a compile quicker changes neither its package nor its errors."""

import threading
from concurrent.futures import CancelledError
from contextlib import suppress

import numpy as np
import onnx
import pytest

import npumake
from harness import Built
from nets import Net, small_cnn
from npumake import api
from npumake.data.parallel import SideTasks, at_once
from npumake.errors import NpumakeError
from npumake.graph.passes import norms
from npumake.quantize import weights
from npumake.toolchains.registry import toolchain_of


def mixed():
    """Has a table, an addend, a depthwise and a transposed convolution, and a product with transposed weights."""
    net = Net()
    x = net.Tanh(net.conv(net.input("x", [1, 3, 12, 12]), 3, 8))
    x = net.Add(net.conv(net.Relu(net.conv(x, 8, 8, group=8)), 8, 8, size=1), x)
    x = net.Relu(net.ConvTranspose(x, net.weights(8, 6, 2, 2), strides=[2, 2]))
    return net.model(net.Softmax(net.MatMul(x, net.weights(24, 10))))


def compiled(folder, model, threads, target="aries-rb", **options):
    onnx.save(model, folder / "model.onnx")
    shape = [each.dim_value for each in model.graph.input[0].type.tensor_type.shape.dim]
    np.save(folder / "samples.npy", np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32))
    where = {"calib_data_path": folder / "samples.npy", "target_device": target, "output": folder / "model.mxq"}
    npumake.compile(folder / "model.onnx", **where, threads=threads, **options)
    return (folder / "model.mxq").read_bytes()


@pytest.mark.parametrize(("target", "bits"), [("aries-rb", 8), ("aries-rb", 4), ("cpu-int8", 8)])
def test_neither_threads_nor_the_size_of_blocks_changes_the_package(tmp_path, monkeypatch, target, bits):
    options = {"target": target, "compile_config": {"quantization": {"weight_bits": bits}}}
    plain = compiled(tmp_path, mixed(), 1, **options)
    monkeypatch.setattr(weights, "BLOCK_VALUES", 50)
    assert compiled(tmp_path, mixed(), 3, **options) == plain


@pytest.mark.parametrize("target", ["aries-rb", "tiny"])
def test_a_trial_of_widths_counts_the_cycles_of_the_real_code(tmp_path, target):
    built = Built(mixed(), tmp_path, target)
    quantizer, quantized = api.quantize(built.mblt, built.statistics, built.settings)
    model = toolchain_of(built.mblt.target).cycle_model(built.mblt.target)
    assert model.exact(quantizer.unweighted(quantized.plan)) == built.package.figures.cycles


def test_a_wrong_import_is_refused_though_its_check_runs_beside_the_compile(tmp_path, monkeypatch):
    net = Net()
    model = net.model(net.InstanceNormalization(net.input("x", [2, 3, 2]), *net.weights(2, 3)))
    monkeypatch.setattr(norms, "_epsilon", lambda _: 0.1)
    with pytest.raises(NpumakeError, match=r"model\.onnx: the imported graph does not compute what its source does"):
        compiled(tmp_path, model, 2)
    assert not (tmp_path / "model.mxq").exists()


def test_a_side_tasks_error_comes_before_a_later_one():
    def fail(message):
        raise NpumakeError(message)

    def both():
        with SideTasks(2) as tasks:
            tasks.submit(lambda: fail("first"))
            fail("second")

    with pytest.raises(NpumakeError, match="first"):
        both()


def test_an_interrupt_neither_waits_for_side_tasks_nor_starts_them():
    release, started = threading.Event(), []
    with suppress(KeyboardInterrupt), SideTasks(2) as tasks:
        tasks.submit(release.wait)
        tasks.submit(lambda: started.append(True))
        raise KeyboardInterrupt
    release.set()
    with pytest.raises(CancelledError):
        tasks.wait()
    assert not started


def test_float_results_that_were_computed_ahead_give_the_same_check(tmp_path):
    built = Built(small_cnn(), tmp_path)
    ahead = api._check_ahead(built.mblt, built.settings, built.data, at_once)
    arguments = built.mblt, built.package, built.settings, built.data, 1
    assert api.check(*arguments, ahead).to_data() == api.check(*arguments).to_data()
    assert ahead._session is None
