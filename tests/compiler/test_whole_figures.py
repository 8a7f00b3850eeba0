"""MACs and latency cover the whole model, or are unknown."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.quantization import quantize_dynamic

from harness import TARGETS, Built, parsed
from nets import Net, small_cnn, small_transformer
from npumake import api
from npumake.config.gates import failed_gates
from npumake.config.schemes import SCHEMES
from npumake.graph.mac_free import MAC_FREE
from npumake.lowering.cpu_macs import CPU_MACS
from npumake.lowering.registry import operators
from npumake.package.mxq import load_mxq
from npumake.report.package import describe_package
from npumake.report.package_text import print_package
from npumake.report.partition import print_partition

MICROSOFT = {"domain": "com.microsoft"}
BODY_MACS = 6 * 8 * 8


def after_a_layer(rest, opset=18):
    """A product for the NPU, and then `rest(net, x)` on its result of [1, 6, 8]."""
    net = Net(opset)
    return net.model(rest(net, net.MatMul(net.input("x", [1, 6, 8]), net.weights(8, 8))))


def report_of(model, folder):
    return api.report_partition(parsed(model, folder)).to_json()


def loop(net, x, trips):
    inputs = [("i", onnx.TensorProto.INT64, []), ("go", onnx.TensorProto.BOOL, []), ("h", 1, [1, 6, 8])]
    body = net.body(
        inputs,
        lambda: [
            (net.Identity("go", out="again", name="again"), 9),
            (net.MatMul("h", net.weights(8, 8), out="next", name="next"), 1),
        ],
    )
    return net.Loop(trips, True, x, body=body)


def scan(net, x):
    body = net.body(
        [("row", 1, [1, 8])], lambda: [(net.MatMul("row", net.weights(8, 3), out="scanned", name="scanned"), 1)]
    )
    return net.Scan(x, body=body, num_scan_inputs=1, scan_input_axes=[1])


def gru(net, x, initial=""):
    return net.GRU(x, net.weights(1, 24, 8), net.weights(1, 24, 8), "", "", initial, hidden_size=8)


def four_bits(net, x):
    blocks, scales = np.zeros((5, 1, 8), np.uint8), np.ones(5)
    return net.MatMulNBits(x, blocks, scales, K=8, N=5, bits=4, block_size=16, **MICROSOFT)


@pytest.mark.parametrize(
    ("rest", "macs"),
    [
        (lambda net, x: net.FusedMatMul(x, net.weights(6, 5), transA=1, **MICROSOFT), 8 * 5 * 6),
        (lambda net, x: net.DynamicQuantizeMatMul(x, np.ones((8, 5), np.int8), 0.1, **MICROSOFT), 6 * 5 * 8),
        (four_bits, 6 * 5 * 8),
        (lambda net, x: gru(net, x, initial=x), 6 * 24 * 16),
        (lambda net, x: gru(net, net.Tile(x, [300, 1, 1])), 300 * 6 * 24 * 16),
        (lambda net, x: net.Einsum(x, x, x, equation="...ij,...kj,...kl->...il"), 2 * 6 * 6 * 8),
        (lambda net, x: net.MultiHeadAttention(x, x, x, num_heads=2, **MICROSOFT), 2 * 6 * 6 * 8),
        (
            lambda net, x: net.Attention(x, net.weights(8, 24), net.weights(24), num_heads=2, **MICROSOFT),
            6 * 8 * 24 + 2 * 6 * 6 * 8,
        ),
        (lambda net, x: net.Attention(x, x, x, q_num_heads=2, kv_num_heads=2), 2 * 6 * 6 * 8),
        (lambda net, x: loop(net, x, 7), 7 * 6 * 8 * 8),
        (scan, 6 * 8 * 3),
    ],
)
def test_the_macs_of_other_operators_are_counted_wherever_they_run(tmp_path, rest, macs):
    report = report_of(after_a_layer(rest, opset=23), tmp_path)
    assert (report["macs"], report["unknown_reason"]) == (BODY_MACS + macs, None)


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_a_model_saved_by_onnxruntimes_optimizer_keeps_its_macs(tmp_path, level):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 4
    ort.InferenceSession(small_cnn().SerializeToString(), options)
    plain, fused = (report_of(model, tmp_path) for model in (small_cnn(), onnx.load(tmp_path / "fused.onnx")))
    # The blocked layout pads channels to the processor's vectors.
    assert plain["macs"] <= fused["macs"] <= plain["macs"] * (4 if level == "ORT_ENABLE_ALL" else 1)
    assert fused["npu_mac_share"] == 1


@pytest.mark.parametrize("model", [small_cnn, small_transformer])
def test_a_dynamically_quantized_model_keeps_its_macs(tmp_path, model):
    quantize_dynamic(model(), tmp_path / "dynamic.onnx")
    plain, dynamic = (report_of(each, tmp_path) for each in (model(), onnx.load(tmp_path / "dynamic.onnx")))
    assert dynamic["macs"] == plain["macs"] and dynamic["npu_mac_share"] == 1


def selected_rows(net, x):
    rows = net.Compress(x, net.Greater(net.Gather(net.Gather("x", 0), 0, axis=1), 0.0), axis=1)
    return net.MatMul(rows, net.weights(8, 100))


def counted_loop(net, x):
    return loop(net, x, net.Cast(net.ReduceSum(net.Cast(net.Greater("x", 0.0), to=1), keepdims=0), to=7))


@pytest.mark.parametrize(("rest", "macs"), [(selected_rows, 2 * 8 * 100), (counted_loop, 16 * 6 * 8 * 8)])
def test_macs_that_depend_on_the_data_are_counted_on_the_samples(tmp_path, capsys, rest, macs):
    two_positive_rows = np.array([1, 1, -1, -1, -1, -1])[:, None]
    built = Built(
        after_a_layer(rest), tmp_path, count=4, draw=lambda random, t: random.random(t.shape) * two_positive_rows
    )
    report, figures = api.report_partition(built.mblt).to_json(), load_mxq(built.file).figures
    assert (report["macs"], report["npu_mac_share"]) == (None, None) and "depend on the data" in report[
        "unknown_reason"
    ]
    print_partition(api.report_partition(built.mblt), "net")
    assert "an unknown share of the MACs" in capsys.readouterr().out
    assert (figures.macs, figures.npu_mac_share) == (BODY_MACS + macs, BODY_MACS / (BODY_MACS + macs))
    assert figures.latency_ms > figures.npu_latency_ms and figures.unknown_reason is None


def test_an_operator_without_a_formula_makes_the_figures_unknown(tmp_path, capsys):
    model = after_a_layer(lambda net, x: net.Det(net.Reshape(x, [3, 4, 4]), name="volume"))
    summary = describe_package(load_mxq(Built(model, tmp_path, count=4).file))
    assert [summary.to_json()[key] for key in ("macs", "npu_mac_share", "latency_ms")] == [None] * 3
    assert failed_gates({"min_npu_share": 0, "max_latency_ms": 1e9}, summary.to_json()).keys() == {
        "min_npu_share",
        "max_latency_ms",
    }
    print_package(summary, "net")
    printed = " ".join(capsys.readouterr().out.split())
    assert "unknown for the whole model" in printed and '"volume" (Det)' in printed


def test_no_operator_is_both_free_and_counted():
    multiplying = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
    assert MAC_FREE.isdisjoint([*CPU_MACS, *multiplying]) and operators().keys() - MAC_FREE == multiplying


@pytest.mark.parametrize("cpu_offload", [True, False])
def test_latency_includes_the_hosts_part(tmp_path, cpu_offload):
    built = Built(
        after_a_layer(lambda net, x: loop(net, x, 300)), tmp_path, count=4, scheme="all", cpu_offload=cpu_offload
    )
    slow = replace(TARGETS["aries-rb"], host_gmacs_per_s=1e-3)
    package = api.build_package(replace(built.mblt, target=slow), built.statistics, built.settings)
    for scheme, each in package.entry_point.figures.items():
        host_ms = each.latency_ms - each.npu_latency_ms
        assert host_ms == pytest.approx(SCHEMES[scheme].batch * 300 * 6 * 8 * 8 / 1e3)


def test_a_model_that_is_all_on_the_npu_has_the_npus_latency(tmp_path):
    figures = Built(small_cnn(), tmp_path, count=4).package.figures
    assert figures.latency_ms == figures.npu_latency_ms > 0
