"""Files of every released version open, and wrong ones are refused by name."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

from commands import npumake
from harness import Built, onnxruntime_of, sqnr
from nets import small_cnn
from npumake import api, load
from npumake.errors import NpumakeError
from npumake.fleet.manifest.reader import read_manifest
from npumake.graph import mblt as mblt_format
from npumake.graph.mblt import ReasonKind, load_mblt, save_mblt
from npumake.graph.storage import save_graph
from npumake.package import container
from npumake.package.mxq import load_mxq, save_mxq
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.table import OPCODES

V1 = Path(__file__).with_name("v1")
"""Written by the first release, and never to be made again."""
V2 = Path(__file__).with_name("v2")
"""Two NPU segments with a CPU segment between them, and fed-back state."""
READERS = {"mxq": load_mxq, "mblt": load_mblt}


@pytest.fixture(scope="module")
def example():
    with np.load(V1 / "example.npz") as arrays:
        return {"x": arrays["x"]}, arrays["y"]


def test_a_version_1_package_gives_the_same_outputs(example, tmp_path):
    inputs, expected = example
    np.testing.assert_allclose(load(V1 / "model.mxq").run(inputs)["y"], expected, rtol=1e-5, atol=1e-6)
    package = load_mxq(V1 / "model.mxq")
    packages = [load_mxq(V1 / f"{name}.mxq") for name in ("model", "schemes", "language")]
    codes = [binary.code for each in packages for scheme in each.schemes for binary in each.under(scheme).binaries]
    assert {each.opcode.number for code in codes for each in decode(code)} == {each.number for each in OPCODES.values()}
    with np.load(V1 / "schemes.npz") as arrays:
        for scheme in ("single", "multi", "global4", "global8"):
            np.testing.assert_array_equal(
                load(V1 / "schemes.mxq", scheme=scheme).run({"x": arrays["x"]})["y"], arrays["y"]
            )
    save_graph(api.export(package), tmp_path / "qdq.onnx")
    assert sqnr(expected, onnxruntime_of(tmp_path / "qdq.onnx")(inputs)["y"]) > 30


def test_a_version_1_language_model_gives_the_same_logits():
    with np.load(V1 / "language.npz") as arrays:
        model = load(V1 / "language.mxq")
        np.testing.assert_array_equal(model.run({"input_ids": arrays["input_ids"]})["logits"], arrays["logits"])
        assert model.encode("The train") == arrays["input_ids"][0].tolist()


def test_a_version_1_mblt_is_onnx_and_still_compiles(example, tmp_path):
    inputs, _ = example
    onnx.checker.check_model(V1 / "model.mblt")
    assert [segment.kind for segment in load_mblt(V1 / "model.mblt").segments] == ["cpu_head", "npu_body", "cpu_tail"]
    np.save(tmp_path / "sample.npy", inputs["x"])
    npumake("quantize", "--mblt", V1 / "model.mblt", "--calib-data-path", tmp_path, "--output", tmp_path / "m.mxq")
    assert sqnr(onnxruntime_of(V1 / "model.mblt")(inputs)["y"], load(tmp_path / "m.mxq").run(inputs)["y"]) > 25


@pytest.mark.parametrize("name", ["model", "schemes", "language"])
def test_a_migrated_package_is_the_same_after_saving(tmp_path, name):
    save_mxq(load_mxq(V1 / f"{name}.mxq"), tmp_path / "m.mxq")
    before, after = (npumake("inspect", file, "--json", "-d") for file in (V1 / f"{name}.mxq", tmp_path / "m.mxq"))
    assert json.loads(before) == json.loads(after)


def test_a_migrated_language_model_has_two_entry_points_that_share_a_head_and_a_cache():
    package = load_mxq(V1 / "language.mxq")
    prefill, decoding = (package.entry_points[name] for name in ("prefill", "decode"))
    assert prefill.segments[0] is decoding.segments[0] and prefill.tokens > decoding.tokens == 1
    assert package.kv_cache.inputs and package.kv_cache.length == load(V1 / "language.mxq").cache_length


def test_a_migrated_mblt_has_reasons_of_a_kind():
    mblt = load_mblt(V1 / "model.mblt")
    assert [*mblt.entry_points] == ["main"] and all(mblt.placements[node].reasons for node in mblt.cpu_nodes)
    assert ReasonKind.UNSUPPORTED in {reason.kind for each in mblt.placements.values() for reason in each.reasons}


def test_version_2_files_keep_their_segments_and_state():
    mblt, package = load_mblt(V2 / "model.mblt"), load_mxq(V2 / "model.mxq")
    names = ["npu_body", "cpu_middle", "npu_body_2"]
    assert [each.name for each in mblt.segments] == package.entry_point.segment_names == names
    assert mblt.state == package.state and [(each.input, each.output) for each in package.state] == [("state", "next")]
    stream = load(V2 / "model.mxq").stream()
    with np.load(V2 / "example.npz") as arrays:
        np.testing.assert_allclose([stream.run({"x": x})["next"] for x in arrays["x"]], arrays["next"], atol=1e-6)


def test_a_version_1_manifest_is_read_whole():
    manifest = read_manifest(V1 / "manifest.yaml")
    assert [target.name for target in manifest.targets] == ["aries-rb", "regulus-rb", "regulus-ra"]
    assert (manifest.settings.quantization.effort, manifest.settings.quantization.budget) == (
        "high",
        {"min_sqnr_db": 30, "max_accuracy_drop": 1},
    )
    assert (manifest.evaluation.metric, manifest.export, len(manifest.gates)) == ("top1", "qdq", 4)


@pytest.mark.parametrize("kind", READERS)
def test_every_truncation_and_every_changed_byte_is_refused(tmp_path, kind):
    data, file, random = (V1 / f"model.{kind}").read_bytes(), tmp_path / f"bad.{kind}", np.random.default_rng(0)
    for place in [*range(0, 80, 3), *random.integers(len(data), size=60), len(data) - 1]:
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            file.write_bytes(damaged)
            with pytest.raises(NpumakeError, match=rf"bad\.{kind}: .*{kind.upper()}"):
                READERS[kind](file)


@pytest.mark.parametrize("kind", READERS)
def test_a_foreign_file_is_refused(tmp_path, kind):
    onnx.save(small_cnn(), tmp_path / f"other.{kind}", format="protobuf")
    assert f"other.{kind}: is not an npumake {kind.upper()}" in npumake("inspect", tmp_path / f"other.{kind}", status=1)


def test_a_newer_file_is_refused(tmp_path, monkeypatch):
    data = bytearray((V1 / "model.mxq").read_bytes())
    struct.pack_into("<I", data, len(container.MAGIC), container.VERSION + 1)
    (tmp_path / "new.mxq").write_bytes(data)
    mblt = load_mblt(V1 / "model.mblt")
    with monkeypatch.context() as patch:
        patch.setattr(mblt_format, "VERSION", mblt_format.VERSION + 1)
        save_mblt(mblt, tmp_path / "new.mblt")
    for kind, read in READERS.items():
        with pytest.raises(NpumakeError, match=rf"new\.{kind}: is {kind.upper()} version \d+, newer"):
            read(tmp_path / f"new.{kind}")


@pytest.mark.slow
def test_inspect_summarizes_and_disassembles():
    summary = json.loads(npumake("inspect", V1 / "model.mxq", "--json"))
    assert 0 < summary["roofline_cycles"] < summary["cycles"] == round(summary["npu_latency_ms"] * 1250e3)
    assert summary["macs"] > 0 < summary["int8_mac_share"] < summary["npu_mac_share"] == 1
    # It has a CPU head and tail, which its latency left out.
    assert summary["latency_ms"] is None and "version 1" in summary["unknown_reason"]
    language = json.loads(npumake("inspect", V1 / "language.mxq", "--json"))["language"]
    assert language["decode_tokens_per_second"] is None
    assert "unknown for the whole model" in npumake("inspect", V1 / "language.mxq")
    listing = npumake("inspect", V1 / "model.mxq", "--disassemble")
    assert all(listing.count(f" {name} ") >= count for name, count in summary["instructions"].items() if name != "WAIT")


def test_a_package_names_no_path_and_checks_its_inputs(tmp_path):
    built = Built(small_cnn(), tmp_path)
    assert tmp_path.name.encode() not in built.file.read_bytes()
    with pytest.raises(NpumakeError, match=r'(?s)"image" is missing.*did you mean "image"'):
        built.run({"imag": np.zeros((1, 3, 16, 16))})
    with pytest.raises(NpumakeError, match=r"shape \[1, 16, 16, 3\]"):
        built.run({"image": np.zeros((1, 16, 16, 3))})
