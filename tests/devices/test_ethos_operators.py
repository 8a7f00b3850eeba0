"""Whatever is placed on an Ethos-U is written as TFLite that computes it, and that Vela puts wholly on the NPU."""

from dataclasses import replace

import numpy as np
import pytest
from device_builds import ALL_NARROW, ALL_WIDE, job_for
from ethos_checks import assert_on_npu_and_right, operators_of, run_deployed, sqnr_db

from nets import Net
from npumake.errors import NpumakeError
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.registry import operators
from npumake.toolchains.ethos.toolchain import TOOLCHAIN
from npumake.toolchains.tflite.writer import WRITERS
from random_graphs import random_graph
from seeds import seeds

U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"


def resize(net, x, factor, mode, coordinates):
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    return net.Resize(x, "", [1.0, 1.0, factor, factor], **options)


def in_turn(net, x, *ops):
    for op in ops:
        x = getattr(net, op)(x)
    return x


MAP = [1, 4, 9, 10]
PAST_VELAS_LIMITS = {
    "scalar ports": (MAP, lambda n, x: n.ReduceMean(n.Abs(n.Mul(x, n.input("s", []))), keepdims=0)),
    "padded stride of 4": ([1, 3, 23, 23], lambda n, x: n.conv(x, 3, 8, 7, strides=[4, 4])),
    "depthwise strides": ([1, 4, 17, 17], lambda n, x: n.conv(x, 4, 8, 5, group=4, strides=[4, 5], dilations=[1, 3])),
    "pool strides": (
        [1, 4, 20, 20],
        lambda n, x: n.AveragePool(x, kernel_shape=[7, 7], strides=[5, 5], pads=[2] * 4, ceil_mode=1),
    ),
    "dilated pool": (MAP, lambda n, x: n.MaxPool(x, kernel_shape=[3, 2], pads=[1] * 4, dilations=[2, 3])),
    "transposed": (MAP, lambda n, x: n.ConvTranspose(x, n.weights(4, 1, 6, 5), strides=[3, 4], pads=[2] * 4, group=2)),
    "long axes": ([1, 2, 70001], lambda n, x: n.GlobalAveragePool(n.Abs(n.Conv(x, n.weights(2, 2, 1))))),
    "many softmax rows": ([66000, 2], lambda n, x: n.Softmax(x, axis=1)),
    "long softmax rows": ([2, 1000], lambda n, x: n.Softmax(n.Mul(x, np.array([[0.01], [4.0]])), axis=1)),
    "resizes": (MAP, lambda n, x: resize(n, resize(n, x, 2, "linear", "half_pixel"), 3, "nearest", "asymmetric")),
    "resized batch": ([2, 4, 3, 3], lambda n, x: resize(n, x, 2, "linear", "half_pixel")),
    "reversal": ([1, 4, 40, 3], lambda n, x: n.Slice(n.conv(x, 4, 4), [-1], [-99], [2], [-1])),
    "pixel shuffle": (MAP, lambda n, x: n.DepthToSpace(n.conv(x, 4, 18), blocksize=3, mode="CRD")),
    "curves": (MAP, lambda n, x: in_turn(n, x, "Gelu", "Mish", "Elu", "HardSwish", "Erf")),
    "wide exponent": (MAP, lambda n, x: n.conv(n.Exp(n.Mul(n.Abs(n.conv(x, 4, 4)), -30.0)), 4, 4)),
    "reshaped sum, read again": (
        [4, 6],
        lambda n, x: n.Add(n.Reshape(n.Mul(n.Reshape(y := n.Add(n.Abs(x), x), [24]), -3.0), [4, 6]), n.Abs(y)),
    ),
    "division": (MAP, lambda n, x: n.conv(n.Div(x, n.Sub(n.GlobalAveragePool(x), 3.0)), 4, 4)),
    "instance norm": (MAP, lambda n, x: n.InstanceNormalization(x, *n.random.uniform(0.5, 1.5, (2, 4)))),
}


def test_every_npu_operator_that_the_quantizer_leaves_has_a_writer():
    assert operators().keys() - WRITERS.keys() == {"BatchNormalization", "Mean", "Sum", *CONVERSIONS}


@pytest.mark.slow
@pytest.mark.parametrize("widths", [ALL_NARROW, ALL_WIDE], ids=["8", "16"])
@pytest.mark.parametrize("case", PAST_VELAS_LIMITS)
def test_what_tflite_or_vela_lacks_is_spelled_out(tmp_path, case, widths):
    (shape, grow), net = PAST_VELAS_LIMITS[case], Net(opset=20)
    model = net.model(grow(net, net.input("x", shape)))
    prepared = job_for(model, tmp_path, U55, count=4, quantization=widths, body={"float_decode": False})
    assert len(prepared.job.segments) == 1
    assert_on_npu_and_right(prepared)


@pytest.mark.parametrize("seed", seeds(range(24)))
def test_a_random_graph(tmp_path, seed):
    target, widths = (U55, U85, U55, U65)[seed % 4], (ALL_NARROW, ALL_WIDE, {})[seed % 3]
    assert_on_npu_and_right(job_for(random_graph(seed), tmp_path, target, count=8, quantization=widths))


def test_a_spelled_out_normalization_keeps_rows_that_are_small_beside_the_others(tmp_path):
    net = Net()
    x = net.input("x", [1, 3, 64])
    centred = net.Sub(x, net.ReduceMean(x, [-1]))
    model = net.model(net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Mul(centred, centred), [-1]), 1e-6))))

    def draw(random, tensor):
        return random.normal(size=tensor.shape) * [[0.04], [0.2], [1]]

    prepared = job_for(model, tmp_path, U85, draw=draw, count=8, quantization=ALL_WIDE)
    sample = prepared.samples[0]
    (actual,) = run_deployed(TOOLCHAIN.emit(prepared.job), prepared.job.target, sample).values()
    (expected,) = prepared.reference(sample).values()
    assert sqnr_db(expected[0, 0], actual[0, 0]) > 28


@pytest.mark.parametrize(("height", "fits"), [(256, True), (257, False)])
def test_the_limit_on_a_pools_height_is_velas(tmp_path, monkeypatch, height, fits):
    net = Net()
    model = net.model(net.MaxPool(net.input("x", [1, 2, 260, 3]), kernel_shape=[height, 2], name="pool"))
    if not fits:
        with pytest.raises(NpumakeError, match="kernel height"):
            job_for(model, tmp_path, U55, count=2)
        monkeypatch.setattr(TOOLCHAIN, "constraints", lambda _: {})
    account = TOOLCHAIN.emit(job_for(model, tmp_path, U55, count=2).job).accounts["pool"]
    assert (account.device == "npu") == fits
    assert fits or ("MAX_POOL_2D" in account.why and "256" in account.why)


def test_only_the_u85_multiplies_two_wide_activations(tmp_path):
    net = Net()
    model = net.model(net.MatMul(net.input("a", [2, 3, 4]), net.input("b", [2, 4, 5]), name="product"))
    old, new = (job_for(model, tmp_path, target, count=2, quantization=ALL_WIDE).job for target in (U55, U85))
    misplaced = replace(new, target=old.target)
    accounts = [TOOLCHAIN.emit(job).accounts["product"] for job in (old, new, misplaced)]
    assert [(each.device, each.precision) for each in accounts] == [("npu", "int8"), ("npu", "int16"), ("cpu", "int16")]


@pytest.mark.parametrize("channels_last", [False, True])
def test_maps_are_nhwc_at_the_ports_and_nothing_is_transposed_inside(tmp_path, channels_last):
    net = Net()
    x = net.input("x", [1, 6, 5, 3] if channels_last else [1, 3, 6, 5])
    x = net.Transpose(net.Tanh(x), perm=[0, 3, 1, 2]) if channels_last else net.Tanh(x)
    x = net.Clip(net.conv(x, 3, 4), 0.0, 6.0)
    scores = net.Gemm(net.Flatten(x), net.weights(7, 120), transB=1, out="scores")
    x = net.Softmax(x, axis=1, out=None if channels_last else "map")
    x = net.Transpose(x, perm=[0, 2, 3, 1], out="map") if channels_last else x
    prepared = job_for(net.model(x, scores), tmp_path, U55, count=4, quantization=ALL_WIDE)
    (step,) = assert_on_npu_and_right(prepared).steps
    turn = None if channels_last else [0, 2, 3, 1]
    assert [(port.name, port.shape, port.layout, port.permutation) for port in step.inputs + step.outputs] == [
        ("x", [1, 6, 5, 3], "NHWC", turn),
        ("map", [1, 6, 5, 4], "NHWC", turn),
        ("scores", [1, 7], None, None),
    ]
    assert not {"TRANSPOSE", "RELU6", "MINIMUM"} & {*operators_of(prepared.job.bodies[0])}
