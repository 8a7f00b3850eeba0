"""Kernels, decompositions and libraries give what the same model gives in standard operators."""

import numpy as np
import onnx
import pytest
from onnx import helper
from plugin_files import FLIP, around, built_with, custom_flip, standard_flip, write_plugin

import commands
from harness import onnxruntime_of, parsed, sqnr
from nets import Net
from npumake import api
from npumake.config.data import Evaluation
from npumake.config.settings import Settings
from npumake.errors import NpumakeError, collected_warnings
from npumake.graph.session import Session
from npumake.plugins.scope import activated

CENTRE = """
@decomposition("my::Centre")
def centre(op, x, gain, *, mode):
    assert (mode, x.shape, gain.value.tolist()) == ("rows", (1, 4, 8, 8), 3)
    return op.Mul(op.LeakyRelu(op.Sub(x, op.ReduceMean(x, axes=[3])), alpha=0.5), float(gain.value))
"""


def assert_same(built, twin):
    expected = built.outputs(onnxruntime_of(twin.SerializeToString()))
    assert min(sqnr(expected[name], actual) for name, actual in built.actual().items()) > 25


def imported(plugins, model, folder):
    with activated(plugins), collected_warnings():
        return Session(parsed(model, folder).graph)


def test_an_import_that_could_not_be_checked_is_never_compiled(tmp_path):
    with collected_warnings():
        graph = parsed(around(custom_flip), tmp_path).graph
    with activated(write_plugin(tmp_path, FLIP)), pytest.raises(NpumakeError, match=r"without a plugin for my\.Flip"):
        api.calibrate(graph, Settings(), None, False, 1)


def test_a_kernel_serves_every_stage(tmp_path):
    plugin = write_plugin(tmp_path, FLIP)
    built = built_with(plugin, around(custom_flip), tmp_path, quantization={"effort": "high"})
    assert_same(built, around(standard_flip))
    assert (built.cpu_ops, built.package.plugins) == (["Conv", "my.Flip"], {"ops.py": ["my.Flip"]})
    with activated(plugin):
        assert api.evaluate(built.mblt, built.package, built.settings, Evaluation(built.data), 2).sqnr_db > 25
        assert built.analysis()["layers"]
    assert "Flip" in [node.op_type for node in onnx.load(built.export()).graph.node]


@pytest.mark.slow
def test_analyze_loads_the_manifests_plugins(tmp_path):
    built_with(write_plugin(tmp_path, FLIP), around(custom_flip), tmp_path)
    (tmp_path / "net.yaml").write_text(
        "{model: model.onnx, plugins: [ops.py], targets: [aries-rb], calibration: {data: samples},"
        " compile: {quantization: {weight_bits: 4, mixed_precision: false}}}"
    )
    assert "set  compile: {quantization: {" in commands.npumake("analyze", "net.yaml", cwd=tmp_path)


@pytest.mark.parametrize("opset", [11, 18])
def test_a_decomposition_reaches_the_npu_and_leaves_no_need(tmp_path, opset):
    def standard(net, x):
        return net.Mul(net.LeakyRelu(net.Sub(x, net.ReduceMean(x, axes=[3])), alpha=0.5), 3.0)

    model = around(lambda net, x: net.Centre(x, 3.0, domain="my", mode="rows"), opset)
    built = built_with(write_plugin(tmp_path, CENTRE), model, tmp_path)
    built.run = api.load(built.file).run
    assert (built.cpu_ops, built.package.plugins) == ([], {})
    assert_same(built, around(standard, 11))


def test_shapes_pass_through_chains_and_stale_ones_are_dropped(tmp_path):
    def middle(flip):
        def both(net, x):
            x = flip(net, x)
            return flip(net, net.Reshape(x, net.Concat(net.Slice(net.Shape(x), [0], [2]), [8, 8], axis=0)))

        return both

    model = around(middle(custom_flip))
    model.graph.value_info.append(helper.make_tensor_value_info("t1", onnx.TensorProto.FLOAT, [9, 4, 8, 8]))
    built = built_with(write_plugin(tmp_path, FLIP), model, tmp_path)
    assert_same(built, around(middle(standard_flip)))


def test_a_tail_kernel_with_optional_inputs_and_open_sizes(tmp_path):
    plugin = """
    @shapes("my.Peaks")
    def peak_shapes(x, mask, least):
        return Tensor(np.float32, [None]), Tensor("int32", []), Tensor("bool", [])

    @kernel("my.Peaks")
    def peaks(x, mask, least):
        assert mask is None
        x -= least
        return x[x > 0].astype(float), int((x > 0).sum()), True
    """
    net = Net()
    y = net.conv(net.input("x", [1, 3, 8, 8]), 3, 4, out="y")
    peaks, count = net.Peaks(y, "", 1.0, domain="my", outputs=2)
    built = built_with(write_plugin(tmp_path, plugin), net.model(y, peaks, count), tmp_path)
    for result in map(built.run, built.unseen):
        np.testing.assert_array_equal(result[peaks], result["y"][result["y"] > 1] - 1, strict=True)
        assert (result[count], result[count].dtype) == (len(result[peaks]), np.int32)


def test_inside_a_branch_a_decomposition_works_and_a_kernel_says_why_not(tmp_path):
    def branch(name, **node):
        nodes = [helper.make_node(inputs=["y"], outputs=[name], **node)]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)])

    net = Net()
    y = net.conv(net.input("x", [1, 3, 8, 8]), 3, 4, out="y")
    branches = {
        "then_branch": branch("a", op_type="Flip", domain="my", axis=3),
        "else_branch": branch("b", op_type="Neg"),
    }
    model = net.model(y, net.If(net.input("c", [], bool), **branches, out="z", name="choice"))
    gather = (
        '@decomposition("my.Flip")\ndef f(op, x, axis): return op.Gather(x, np.arange(x.shape[axis])[::-1], axis=axis)'
    )
    session = imported(write_plugin(tmp_path, gather), model, tmp_path)
    result = session.run({"x": net.weights(1, 3, 8, 8).astype(np.float32), "c": np.array(True)})
    np.testing.assert_array_equal(result["z"], result["y"][..., ::-1])
    with pytest.raises(NpumakeError, match=r'"choice".*cannot run inside the body of If'):
        imported(write_plugin(tmp_path, FLIP), model, tmp_path)


SHAPES = '@shapes("my.Flip")\ndef s(x, axis): return x\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(:", r"ops.py:3: SyntaxError"),
        ("import absent_module", r"ops.py:3: ModuleNotFoundError"),
        ("def f(): pass", r"ops.py: defines no operator"),
        ("@kernel\ndef f(): pass", r"ops.py:3: TypeError: name the operator"),
        (FLIP + SHAPES, r"ops.py:11: the shapes of my.Flip is also defined at .*ops.py:4"),
        (FLIP.replace("my.Flip", "my.flip"), r"(?s)my.Flip is an unknown operator.*were named define: my.flip"),
        (SHAPES, r"my.Flip is an unknown operator"),
        (SHAPES.replace(", axis", ""), r"(?s)unexpected keyword.*1 argument\(s\) by position, and by name: axis"),
        (SHAPES.replace("return x", "return [1, 4, 8, 8]"), r'"flip": .*ops.py:3: the shapes of my.Flip gave 1'),
        (SHAPES.replace("return x", "return Tensor('float32', [0.5])"), r"gave Tensor"),
        (SHAPES + '@kernel("my.Flip")\ndef k(x, axis): 1 / 0', r'"flip": .*ops.py:6: ZeroDivisionError'),
        (SHAPES + '@kernel("my.Flip")\ndef k(x, axis): pass', r"gave 0 result\(s\) for 1 output"),
        (SHAPES + '@kernel("my.Flip")\ndef k(x, axis): return x[0]', r"gave float32 \[4, 8, 8\] for"),
        (SHAPES + '@kernel("my.Flip")\ndef k(x, axis): return x * 1j', r"gave complex64"),
        ('@decomposition("my.Flip")\ndef d(op, x, axis): return op.relu(x)', r'ops.py:4: .*did you mean "Relu"'),
        ('@decomposition("my.Flip")\ndef d(op, x, axis): return op.Elu(x, alpa=1)', r'ops.py:4: .*mean "alpha"'),
        ('@decomposition("my.Flip")\ndef d(op, x, axis): return op.Add(x, np.ones(5))', r"ops.py:4: .*Incompatible"),
        ('@decomposition("my.Flip")\ndef d(op, x, axis): return 3', r"gave something other than tensors"),
        (FLIP + '@decomposition("my.Flip")\ndef d(op, x, axis): return x', r"does not compute what its kernel does"),
    ],
)
def test_a_faulty_plugin_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(NpumakeError, match=message):
        imported(write_plugin(tmp_path, text), around(custom_flip), tmp_path)


def test_a_file_that_is_no_library_is_named(tmp_path):
    (tmp_path / "libops.so.1").write_text("not machine code")
    with pytest.raises(NpumakeError, match=r"libops\.so\.1: cannot be loaded as an operator library"):
        imported(tmp_path / "libops.so.1", around(custom_flip), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("with_shapes", [False, True])
def test_a_prebuilt_library(tmp_path, with_shapes):
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    plugins = [
        library,
        write_plugin(tmp_path, FLIP + '@shapes("ai.onnx.contrib.NegPos")\ndef s(x): return x, x\n' * with_shapes),
    ]
    model = around(lambda net, x: custom_flip(net, net.NegPos(x, domain="ai.onnx.contrib", outputs=2)[1]))
    built = built_with(plugins, model, tmp_path)
    assert_same(built, around(lambda net, x: standard_flip(net, net.Relu(x))))
    assert any("trial runs" in warning for warning in built.warnings) != with_shapes
    with pytest.raises(NpumakeError, match=r'needs the plugin ".*\.so", for ai.onnx.contrib.NegPos\n'):
        api.load(built.file, plugins=plugins[1])
    with pytest.raises(NpumakeError, match=r"ai\.onnx\.contrib\.Absent is an unknown operator"):
        imported(plugins, around(lambda net, x: net.Absent(x, domain="ai.onnx.contrib")), tmp_path)


@pytest.mark.parametrize(("count", "added"), [(None, None), ("x.shape[axis] * 10", 80)])
def test_a_kernels_macs_are_unknown_unless_it_gives_them(tmp_path, count, added):
    declared = f'@macs("my.Flip")\ndef flip_macs(x, *, axis):\n    return {count}\n' if count else ""
    figures = built_with([write_plugin(tmp_path, FLIP + declared)], around(custom_flip), tmp_path).package.figures
    assert figures.macs == (added and 64 * 9 * (3 * 4 + 4 * 8) + added)
    assert (figures.latency_ms is None) == ("@macs" in (figures.unknown_reason or "")) == (count is None)
