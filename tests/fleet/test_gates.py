"""No package appears past a gate, written or default."""

import numpy as np
import onnx
import pytest
from projects import PACKAGE

from npumake.config.gates import LOWEST_OUTPUT, failed_gates


def ruined():
    """Its output is the small difference of two large tensors, which 8 bits cannot hold."""
    weights = np.random.default_rng(0).normal(size=(8, 3, 1, 1)).astype(np.float32)
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        net (float[1, 3, 16, 16] image) => (float[1, 8, 16, 16] out) {
            a = Conv(image, w)
            b = Conv(image, v)
            p = Relu(a)
            q = Relu(b)
            out = Sub(p, q)
        }""")
    nearly = weights + np.random.default_rng(1).normal(0, 1e-5, weights.shape).astype(np.float32)
    model.graph.initializer.extend(
        [onnx.numpy_helper.from_array(weights, "w"), onnx.numpy_helper.from_array(nearly, "v")]
    )
    return model.SerializeToString()


def test_a_ruined_model_fails_by_default_wherever_the_build_stops(empty):
    (empty / "net.onnx").write_bytes(ruined())
    empty.manifest(gates={"max_latency_ms": 1000})
    for arguments, stage in ((("--until", "mxq"), "check"), ((), "eval"), (("--until", "mxq"), "eval")):
        empty.build(*arguments, status=1)
        assert "the default limit is 6" in (reason := empty.steps("failed")[stage]) and not empty.has(PACKAGE)
        assert "npumake analyze net.yaml" in reason

    empty.manifest(gates={"min_sqnr_db": -99})
    assert empty.build() == {} and empty.has(PACKAGE)


def test_compile_writes_no_ruined_package_unless_the_limit_is_lowered(empty):
    (empty / "net.onnx").write_bytes(ruined())
    command = [
        "compile",
        "--model",
        "net.onnx",
        "--calib-data-path",
        "calib",
        "--target-device",
        "aries-rb",
        "--output",
        "net.mxq",
    ]
    assert "npumake analyze" in empty.run(*command, status=1) and not empty.has("net.mxq")
    empty.run(*command, "--min-sqnr-db", "-99")
    assert empty.has("net.mxq")


def test_until_mxq_evaluates_where_a_written_gate_needs_it(built):
    built.manifest(compile={"quantization": {"range": "minmax"}}, gates={"min_sqnr_db": 199})
    built.build("--until", "mxq", status=1)
    assert "gate min_sqnr_db" in built.steps("failed")["eval"] and not built.has(PACKAGE)


def metric(name, before, after):
    return {"metric": {"name": name, "float": before, "quantized": after, "drop": before - after}}


@pytest.mark.parametrize(
    ("limits", "figures", "failing"),
    [
        ({}, metric("top1", 78, 25), ["max_accuracy_drop"]),
        ({}, metric("top1", 78, 60), []),
        ({}, metric("negated_error", -2, -3), ["max_accuracy_drop"]),
        ({}, metric("perplexity", 30, 41), ["max_perplexity_increase"]),
        ({}, metric("perplexity", 30, 39), []),
        ({"max_accuracy_drop": 60}, metric("top1", 78, 25) | {LOWEST_OUTPUT: 0.3}, ["min_sqnr_db"]),
        ({"min_npu_share": 0, "max_latency_ms": 9}, {"npu_mac_share": None, "latency_ms": 1}, ["min_npu_share"]),
        ({"max_latency_ms": 9}, {"latency_ms": float("nan")}, ["max_latency_ms"]),
    ],
)
def test_defaults_stand_in_for_unwritten_gates_and_an_unknown_figure_fails(limits, figures, failing):
    assert list(failed_gates(limits, figures)) == failing
