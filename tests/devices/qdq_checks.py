"""What the tests of the three toolchains for QDQ ONNX share."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from device_builds import job_for

from harness import sqnr
from nets import Net
from npumake.graph.session import Session
from npumake.toolchains.device import ProgramFiles
from npumake.toolchains.registry import toolchain_of

GUIDES = Path(__file__).parents[2] / "docs/guide"
_USER = """
import sys, pathlib
sys.modules["npumake"] = None
import numpy, program
numpy.savez("results.npz", **program.run(pathlib.Path("deploy"), dict(numpy.load("sample.npz"))))
"""


def program_of(prepared, deployment):
    body = prepared.mblt.body
    return ProgramFiles(deployment.files, [t.name for t in body.inputs], [t.name for t in body.outputs])


def emitted(prepared):
    """The deployment, and the runner that is nearest to the chip."""
    target = prepared.job.target
    deployment = toolchain_of(target).emit(prepared.job)
    onnx.checker.check_model(deployment.files["model.onnx"], full_check=True)
    program = program_of(prepared, deployment)
    emulation = toolchain_of(target).emulation(program, target)
    return deployment, emulation.runner if emulation else toolchain_of(target).runner(program, target, 1)


def assert_tracks_float(prepared, runner, slack_db=6, enough_db=30):
    """The vendor's arithmetic may lose only so much more than the rounding that the quantizer planned."""
    graph, body = prepared.mblt.graph, prepared.mblt.body
    reference, samples = Session(graph.exposing(body.outputs)), prepared.samples[:4]
    results = [
        [run(sample) for sample in samples]
        for run in (reference.run, prepared.simulated, lambda sample: runner.run(prepared.body_inputs(sample)))
    ]
    for tensor in body.outputs:
        expected, planned, actual = (np.stack([each[tensor.name] for each in side]) for side in results)
        assert sqnr(expected, actual) > min(sqnr(expected, planned) - slack_db, enough_db), graph.producer[tensor].name


def off_integers(deployment):
    return {name: each for name, each in deployment.accounts.items() if each.device != "npu" or each.is_float}


def with_head_and_tail(opset=18):
    net = Net(opset)
    x = net.Relu(net.conv(net.Floor(net.Mul(net.input("x", [1, 3, 8, 6]), 8.0)), 3, 4), out="map")
    return net.model(x, net.CumSum(net.conv(x, 4, 5), np.int64(2), out="y"))


def side_by_side(cases, opset=24):
    """One model with a branch for each case, all from one convolution of [1, 8, 9, 10]."""
    net = Net(opset)
    x = net.conv(net.input("x", [1, 3, 9, 10]), 3, 8)
    return net.model(*(case(net, x) for case in cases))


def spelled_layer_norm(net, x):
    centred = net.Sub(x, net.ReduceMean(x, [1]))
    return net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), [1]), 1e-5)))


_WINDOW = {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 2, 0, 1], "ceil_mode": 1}
NPU_SPELLINGS = [
    lambda net, x: net.Celu(x, alpha=0.7),
    lambda net, x: net.Selu(x),
    lambda net, x: net.Mish(x),
    lambda net, x: net.Erf(x),
    lambda net, x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5),
    lambda net, x: net.Gelu(x, approximate="tanh"),
    lambda net, x: net.Swish(x),
    lambda net, x: net.Pow(x, 3.0),
    lambda net, x: net.PRelu(x, net.weights(8, 1, 1) / 3),
    lambda net, x: net.Min(x, net.Sigmoid(x)),
    lambda net, x: net.Clip(net.conv(x, 8, 8), 0.3, 1.0),
    lambda net, x: net.conv(x, 8, 8, group=8, dilations=[2, 2], strides=[2, 3]),
    lambda net, x: net.conv(x, 8, 8, size=5, group=8, strides=[2, 2]),
    lambda net, x: net.ConvTranspose(x, net.weights(8, 4, 3, 3), group=2, dilations=[2, 1]),
    lambda net, x: net.ConvTranspose(x, net.weights(8, 2, 2, 4), strides=[3, 1], output_padding=[2, 0]),
    lambda net, x: net.MaxPool(x, **_WINDOW),
    lambda net, x: net.AveragePool(x, **_WINDOW),
    lambda net, x: net.AveragePool(x, **_WINDOW, count_include_pad=1),
    lambda net, x: net.ReduceL1(x, [2, 3]),
    lambda net, x: net.LayerNormalization(x, 1 + net.weights(9, 10), net.weights(9, 10), axis=2),
    spelled_layer_norm,
    lambda net, x: net.MatMul(x, net.Transpose(x, perm=[0, 1, 3, 2])),
    lambda net, x: net.MatMul(x, net.weights(10, 7)),
    lambda net, x: net.Resize(x, "", [1, 1, 2.0, 2.0]),
    lambda net, x: net.Resize(x, "", [1, 1, 1.5, 0.5], coordinate_transformation_mode="asymmetric"),
    lambda net, x: net.Resize(x, "", [1, 1, 2.0, 2.0], mode="linear"),
    lambda net, x: net.Resize(x, "", [1, 1, 1.5, 1.5], mode="linear"),
    lambda net, x: net.Tanh(net.Split(x, [3, 5], axis=1, outputs=2)[1]),
    lambda net, x: net.Reshape(net.Transpose(net.Reshape(x, [2, 2, 2, 3, 3, 10]), perm=[0, 5, 1, 3, 2, 4]), [20, 36]),
]
"""What at least one NPU's compiler refuses, crashes on or gets wrong, unless it is respelled."""


def assert_the_guides_program_runs(guide, model, target, folder, python=sys.executable):
    """Run a deploy folder with the program in the guide, where npumake cannot be imported. Give its files."""
    prepared = job_for(model, folder, target, count=8)
    files = prepared.package().deployed_files
    (folder / "deploy").mkdir()
    for name, data in files.items():
        (folder / "deploy" / name).write_bytes(data)
    program = re.search(r'```python title="run_\w+.py"\n(.*?)```', (GUIDES / guide).read_text(), re.DOTALL)[1]
    (folder / "program.py").write_text(program)
    np.savez(folder / "sample.npz", **prepared.samples[0])
    subprocess.run([python, "-c", _USER], cwd=folder, check=True, timeout=300)
    results = np.load(folder / "results.npz")
    for name, expected in prepared.reference(prepared.samples[0]).items():
        assert sqnr(expected, results[name]) > 25
    return files
