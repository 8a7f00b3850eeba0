"""No package appears past a gate, written or default."""

import numpy as np
import onnx
import pytest
from projects import PACKAGE

from npumake.config.figures import LOWEST_OUTPUT
from npumake.config.gates import failed_gates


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


@pytest.mark.slow
def test_a_ruined_model_fails_by_default_wherever_the_build_stops(empty):
    (empty / "net.onnx").write_bytes(ruined())
    empty.manifest(gates={"max_latency_ms": 1000})
    for arguments, stage in ((("--until", "mxq"), "check"), ((), "eval"), (("--until", "mxq"), "eval")):
        empty.build(*arguments, status=1)
        assert "the default limit is 6" in (reason := empty.steps("failed")[stage]) and not empty.has(PACKAGE)
        assert "npumake analyze net.yaml" in reason

    empty.manifest(gates={"min_sqnr_db": -99})
    assert empty.build() == {} and empty.has(PACKAGE)


@pytest.mark.slow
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


@pytest.mark.slow
def test_until_mxq_evaluates_where_a_written_gate_needs_it(built):
    built.manifest(compile={"quantization": {"range": "minmax"}}, gates={"min_sqnr_db": 199})
    built.build("--until", "mxq", status=1)
    assert "gate min_sqnr_db" in built.steps("failed")["eval"] and not built.has(PACKAGE)


@pytest.mark.slow
@pytest.mark.parametrize(("last", "given"), [("Mul(a, zero)", "zeros"), ("Div(a, zero)", "NaN or infinity")])
def test_a_float_model_with_no_signal_gives_no_package(empty, last, given):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 17]>
        net (float[1, 3, 16, 16] image) => (float[1, 3, 16, 16] out) {{
            a = Conv(image, w)
            never = IsNaN(a)
            zero = Cast<to = 1>(never)
            out = {last}
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 3, 1, 1), np.float32), "w"))
    onnx.save(model, empty / "net.onnx")
    empty.manifest(gates={"min_sqnr_db": 30})
    empty.build(status=1)
    assert f"the float model gives only {given}" in empty.steps("failed")["eval"] and not empty.has(PACKAGE)


@pytest.mark.slow
def test_a_lone_sample_is_not_both_calibrated_and_evaluated_on(built):
    built.manifest(calibration={"data": "calib", "samples": 1}, gates={"min_sqnr_db": 10})
    built.build(status=1)
    assert "evaluation: {data: FOLDER}" in built.steps("failed")["eval"] and not built.has(PACKAGE)

    built.manifest(calibration={"data": "calib", "samples": 1}, evaluation={"data": "calib"})
    printed = built.run("status")
    assert "held out for the evaluation changed" in printed and "held_out" not in printed


def metric(name, before, after):
    return {"metric": {"name": name, "float": before, "quantized": after, "drop": before - after}}


@pytest.mark.parametrize(
    ("limits", "figures", "failing"),
    [
        ({}, metric("top1", 78, 25), ["max_accuracy_drop"]),
        ({}, metric("top1", 78, 60), []),
        ({}, metric("own", 78, float("nan")) | {LOWEST_OUTPUT: float("nan")}, ["min_sqnr_db", "max_accuracy_drop"]),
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
