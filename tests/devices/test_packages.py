"""A real chip's package: the vendor's account in its figures and reports, its evaluation, and what it refuses."""

import json
from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest
from device_builds import ALL_NARROW, job_for

from commands import npumake
from nets import Net, small_cnn, write_samples
from npumake import api, load
from npumake.config.data import Data, Evaluation
from npumake.config.gates import failed_gates, within_noise
from npumake.config.named import find
from npumake.config.settings import Settings
from npumake.config.target import read_target
from npumake.config.target_fit import check_fit
from npumake.errors import ConfigError, NpumakeError, collected_warnings
from npumake.evaluate.compare import compare
from npumake.evaluate.predict.inputs import reader_for
from npumake.graph.mblt import load_mblt, save_mblt
from npumake.package.mxq import load_mxq, save_mxq
from npumake.qb.runtime import Model
from npumake.report.operators import operator_table
from npumake.report.package import describe_package
from npumake.report.regression.figures import values_of
from npumake.report.view.scene import scene_of
from npumake.serve.model import ServedModel
from npumake.toolchains.cpu.toolchain import TOOLCHAIN as CPU
from npumake.toolchains.device import Emulation, RunnerName
from npumake.toolchains.ethos.toolchain import TOOLCHAIN as ETHOS
from quantized_nets import like_tflite


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    prepared = job_for(small_cnn(), tmp_path_factory.mktemp("cpu"), "cpu-int8", count=10, quantization=ALL_NARROW)
    return prepared, prepared.package()


def test_a_layer_that_vela_refuses_counts_as_the_cpus_and_makes_its_estimate_partial(tmp_path, monkeypatch):
    monkeypatch.setattr(ETHOS, "constraints", lambda _: {})  # As if we had not foreseen it.
    net = Net()
    pooled = net.MaxPool(net.conv(net.input("x", [1, 3, 300, 4]), 3, 4), kernel_shape=[290, 2])
    model = net.model(net.conv(pooled, 4, 4, size=1))
    (pool,) = (node.name for node in model.graph.node if node.op_type == "MaxPool")
    prepared = job_for(model, tmp_path, "ethos-u55-128", count=4, quantization=ALL_NARROW)
    with collected_warnings() as warnings:
        save_mxq(api.build_package(prepared.mblt, prepared.statistics, prepared.settings), tmp_path / "m.mxq")
    assert [each for each in warnings if "fell to the CPU" in each and pool in each]
    package = load_mxq(tmp_path / "m.mxq")
    figures = asdict(package.figures)
    assert figures["latency_ms"] is None and figures["sources"]["cycles"] == "partial"
    assert len(failed_gates({"max_latency_ms": 1e9, "max_sram_bytes": 1 << 40}, figures)) == 2
    assert values_of(figures).keys() == {"npu_share"}
    assert describe_package(package).to_json()["layers"][pool]["device"] == "cpu"
    save_mblt(api.as_built(prepared.mblt, package), tmp_path / "m.mblt")
    drawn = {
        each["name"]: each for each in scene_of(load_mblt(tmp_path / "m.mblt"), "")["vertices"] if "device" in each
    }
    assert [name for name, each in drawn.items() if each["device"] == "cpu" and each["reasons"]] == [pool]
    assert {each["precision"] for each in drawn.values()} == {"int8"}


def test_a_layer_that_we_leave_in_float_is_reported_without_a_warning(tmp_path):
    wide = ALL_NARROW | {"overrides": [{"match": "Gemm*", "activation_bits": 16}]}
    prepared = job_for(small_cnn(), tmp_path, "cpu-int8", count=4, quantization=wide)
    with collected_warnings() as warnings:
        package = api.build_package(prepared.mblt, prepared.statistics, prepared.settings)
    report = api.report_partition(api.as_built(prepared.mblt, package))
    in_float = [node for node in report.nodes if node.precision == "float32"]
    assert "Gemm" in [node.op for node in in_float if node.why_float] and warnings == report.warnings == []
    assert package.figures.int8_mac_share == pytest.approx(1 - sum(node.macs for node in in_float) / report.macs)


@pytest.mark.parametrize("target", ["cpu-int8", "ethos-u55-128"])
@pytest.mark.parametrize("offload", [True, False])
def test_a_head_and_a_tail_are_in_the_package_only_with_offload(tmp_path, target, offload):
    net = Net()
    head = net.CumSum(net.input("x", [1, 3, 8, 8]), np.int64(1), out="head")
    model = net.model(net.CumSum(net.Relu(net.conv(head, 3, 4), out="body"), np.int64(1), out="y"))
    prepared = job_for(model, tmp_path, target, count=8, cpu_offload=offload, quantization=ALL_NARROW)
    save_mxq(package := prepared.package(), tmp_path / "m.mxq")
    described = json.loads(package.deployed_files["model.json"])
    names = [port["name"] for port in described["inputs"] + described["outputs"]]
    assert names == (["x", "y"] if offload else ["head", "body"])
    assert {each["file"] for each in described["segments"]} < package.deployed_files.keys()
    sample = prepared.samples[0]
    (actual,) = load(tmp_path / "m.mxq").run({names[0]: prepared.body_inputs(sample)[names[0]]}).values()
    np.testing.assert_allclose(actual if offload else actual.cumsum(1), prepared.reference(sample)["y"], atol=0.3)
    ServedModel("net", package).warm_up()


@pytest.mark.parametrize(("target", "dtype"), [("cpu-int8", np.uint8), ("ethos-u55-128", np.int8)])
def test_model_json_says_what_a_quantized_sources_integers_stand_for(tmp_path, target, dtype):
    package = job_for(like_tflite(dtype), tmp_path, target, count=0, draw=lambda _, t: np.zeros(t.shape)).package()
    described, least = json.loads(package.deployed_files["model.json"]), np.iinfo(dtype).min
    ports = [(port["scale"], port["zero_point"]) for port in described["inputs"] + described["outputs"]]
    assert ports == [(1 / 64, least + 128), (pytest.approx(0.02), least + 40)]


class Silent:
    def __init__(self, runner):
        self.runner = runner

    def run(self, inputs):
        return {name: 0 * value for name, value in self.runner.run(inputs).items()}


@pytest.mark.parametrize(("paid", "indices"), [(0, [0, 5]), (3.5, [0, 3, 6]), (99, None)])
def test_an_emulation_runs_the_samples_that_it_can_afford(on_cpu, monkeypatch, paid, indices):
    prepared, package = on_cpu

    def emulation(program, target):
        return Emulation(RunnerName.QNN, Silent(CPU.runner(program, target, 1)), paid * package.figures.macs)

    monkeypatch.setattr(CPU, "emulation", emulation)
    arguments = prepared.mblt, package, prepared.settings, Evaluation(prepared.data), 1
    emulated, *rest = (result := compare(*arguments)).runners
    assert (emulated.name, emulated.indices, emulated.sqnr_db) == (RunnerName.QNN, indices, 0)
    assert [(each.samples, each.sqnr_db > 20) for each in rest] == ([(10 - len(indices), True)] if indices else [])
    assert not indices or f"on {len(indices)} of 10 samples, and onnxruntime on the rest" in result.runner
    assert compare(*arguments, is_trial=True).runner == "onnxruntime"


def test_samples_in_another_range_are_noticed(on_cpu, tmp_path):
    prepared, package = on_cpu
    np.save(tmp_path / "bright.npy", 100 * prepared.samples[0]["image"])
    with collected_warnings() as warnings:
        api.evaluate(prepared.mblt, package, prepared.settings, Evaluation(Data((tmp_path,))), 1)
    assert [each for each in warnings if "outside its calibrated range" in each]


def test_a_deployed_file_cannot_be_named_out_of_its_folder(on_cpu, tmp_path):
    (segment,) = (package := on_cpu[1]).segments
    program = replace(segment.programs["single"], files={"../model.onnx": b""})
    save_mxq(package.with_segments((replace(segment, programs={"single": program}),)), tmp_path / "m.mxq")
    with pytest.raises(NpumakeError, match="name is not a plain one"):
        load_mxq(tmp_path / "m.mxq")


@pytest.mark.parametrize(("measured", "fails", "warns"), [(1.0, False, False), (1.2, False, True), (1.3, True, False)])
def test_a_measured_latency_fails_its_gate_only_beyond_noise(measured, fails, warns):
    limits, figures = {"max_latency_ms": 1}, {"latency_ms": measured, "sources": {"latency_ms": "measured"}}
    assert (bool(failed_gates(limits, figures)), bool(within_noise(limits, figures))) == (fails, warns)
    assert bool(failed_gates(limits, figures | {"sources": {"latency_ms": "vendor"}})) == (measured > 1)


@pytest.mark.slow
def test_compile_summarizes_a_real_chips_package_and_run_takes_it(tmp_path):
    write_samples(tmp_path / "calib")
    onnx.save(small_cnn(), tmp_path / "net.onnx")
    options = "--model net.onnx --calib-data-path calib --target-device ethos-u85-256 --output m.mxq"
    printed = npumake("compile", *options.split(), cwd=tmp_path)
    assert all(each in printed for each in ("in int8", "of SRAM", "model_vela.tflite", "ethos-u-vela"))
    assert "class" in npumake("run", "m.mxq", "calib/000.npy", cwd=tmp_path)


@pytest.mark.parametrize("channels_last", [False, True])
def test_run_and_qbruntime_tell_an_inputs_layout_from_the_package(tmp_path, channels_last):
    net = Net()
    image = net.input("x", [1, 8, 8, 3] if channels_last else [1, 3, 8, 8])
    model = net.model(net.conv(net.Transpose(image, perm=[0, 3, 1, 2]) if channels_last else image, 3, 16))
    save_mxq(package := job_for(model, tmp_path, "cpu-int8", count=4).package(), tmp_path / "m.mxq")
    (described,) = reader_for(load_mxq(tmp_path / "m.mxq"), None, []).inputs
    assert described.channels_last == channels_last and not package.segments[0].first_nodes.weights
    (launched := Model(tmp_path / "m.mxq")).launch()
    assert launched.infer(np.zeros((8, 8, 3), np.float32))[0].size == 16 * 8 * 8


def test_a_language_model_is_refused_for_a_real_chip_alone():
    check_fit(settings := Settings.from_data({"llm": {}}), read_target(find("target", "aries-rb")))
    with pytest.raises(ConfigError, match="cpu-int8: a language model"):
        check_fit(settings, read_target(find("target", "cpu-int8")))


def test_a_real_chips_operator_table_has_its_own_rules_and_no_empty_ones():
    table = operator_table(read_target(find("target", "ethos-u55-128")))["operators"]
    rules = {name: [row["rule"] for row in rows] for name, rows in table.items()}
    assert "kernel height" in rules["MaxPool"] and "SRAM bytes for one output" not in rules["Conv"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("toolchain: ethoss", r't.yaml:1: toolchain: (?s:.*)did you mean "ethos"'),
        ("toolchain: [cpu]", "t.yaml:1: toolchain: "),
        ("toolchain: rknn", 'the key "platform" is missing'),
        ("toolchain: cpu\ncores: 4", "t.yaml:2: cores: unknown key"),
        ("toolchain: qnn\nsoc_model: 57\nhtp_arch: v75", "t.yaml:3: htp_arch: "),
        ("platform: rk3576", "toolchain: rknn"),
    ],
)
def test_a_wrong_target_file_is_explained(tmp_path, text, message):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_target(tmp_path / "t.yaml")
