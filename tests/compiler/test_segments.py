"""The formats, the runtime and the reports take any list of segments, several entry points, and declared state."""

import json
from dataclasses import replace

import numpy as np
import pytest

from commands import npumake
from harness import Built, onnxruntime_of, sqnr
from npumake import api, load
from npumake.config.target import Target
from npumake.errors import NpumakeError
from npumake.graph.entry_points import Feedback
from npumake.graph.interface import TensorType
from npumake.graph.mblt import load_mblt, save_mblt
from npumake.graph.storage import save_graph
from npumake.package.mxq import load_mxq, save_mxq
from npumake.package.segments import NpuSegment
from npumake.partition.report import PartitionReport
from npumake.report.package import describe_package
from npumake.report.view.scene import scene_of
from npumake.toolchains.device import ProgramFiles
from segmented import SHAPE, two_halves, two_segments

NAMES = ["npu_body", "cpu_middle", "npu_body_2"]
RANDOM = np.random.default_rng(3)
FEEDS = {"x": RANDOM.normal(size=SHAPE).astype("f4"), "state": RANDOM.uniform(-1, 1, (1, 4, 8, 8)).astype("f4")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    mblt, package = two_segments(folder := tmp_path_factory.mktemp("segments"))
    save_mblt(mblt, folder / "m.mblt")
    save_mxq(package, folder / "m.mxq")
    return folder


def reference(feeds):
    return onnxruntime_of(two_halves().SerializeToString())(feeds)["next"]


def saved(package, folder):
    save_mxq(package, folder / "changed.mxq")
    return folder / "changed.mxq"


def test_two_npu_segments_track_the_float_model_and_their_export(folder):
    actual = load(folder / "m.mxq").run(FEEDS)["next"]
    assert sqnr(reference(FEEDS), actual) > 25
    save_graph(api.export(load_mxq(folder / "m.mxq")), folder / "qdq.onnx")
    assert sqnr(actual, onnxruntime_of(folder / "qdq.onnx")(FEEDS)["next"]) > 35


def test_a_stream_feeds_the_state_back_from_zeros(folder):
    model, state = load(folder / "m.mxq"), np.zeros_like(FEEDS["state"])
    stream, other = model.stream(), model.stream()
    for x in np.random.default_rng(0).normal(size=(4, *SHAPE)).astype("f4"):
        state = model.run({"x": x, "state": state})["next"]
        np.testing.assert_array_equal(stream.run({"x": x})["next"], state)
    assert not np.array_equal(other.run({"x": x})["next"], state)


def test_state_passes_from_the_mblt_to_the_package(tmp_path):
    built, state = Built(two_halves(), tmp_path, count=4), (Feedback("state", "next"),)
    assert api.build_package(replace(built.mblt, state=state), built.statistics, built.settings).state == state


@pytest.mark.slow
def test_inspect_and_profile_cover_every_segment(folder):
    summary = json.loads(npumake("inspect", folder / "m.mxq", "--json", "-d"))
    assert summary["segments"] == summary["entry_points"]["main"] == NAMES
    assert summary["state"] == [{"kind": "feedback", "input": "state", "output": "next"}]
    assert summary["instructions"]["CONV"] == 2 and "; NPU segment 2" in summary["disassembly"]
    assert "state, fed from next" in npumake("inspect", folder / "m.mxq")
    profile = json.loads(npumake("profile", folder / "m.mxq", "--json"))
    assert (profile["cycles"], sum(each["macs"] for each in profile["layers"])) == (summary["cycles"], summary["macs"])


def test_the_partition_report_and_the_view_cover_every_segment(folder):
    report = api.report_partition(mblt := load_mblt(folder / "m.mblt"))
    assert [each.name for each in report.segments] == NAMES and report.npu_mac_share == 1
    assert PartitionReport.from_json(json.loads(json.dumps(report.to_json()))) == report
    assert "NPU body 2: 2 node(s)" in npumake("inspect", folder / "m.mblt")
    rows = [[v["row"] for v in scene_of(mblt, "m")["vertices"] if v["segment"] == name] for name in NAMES]
    assert max(rows[0]) < min(rows[1]) <= max(rows[1]) < min(rows[2])
    said = npumake(
        "quantize",
        "--mblt",
        folder / "m.mblt",
        "--calib-data-path",
        folder / "first/samples",
        "--output",
        folder / "q.mxq",
    )
    assert ", ".join(NAMES) in said


def test_entry_points_share_their_segments(folder):
    package = load_mxq(folder / "m.mxq")
    main, mixed = package.entry_point, TensorType("mixed", "float32", [1, 4, 8, 8])
    encode = replace(main, outputs=(mixed,), segments=main.segments[:1])
    rest = replace(main, inputs=(mixed,), segments=main.segments[1:])
    file = saved(replace(package, entry_points={"main": main, "encode": encode, "rest": rest}), folder)
    model = load(file)
    assert len(load_mxq(file).segments) == 3
    np.testing.assert_array_equal(model.run(model.run(FEEDS, "encode"), "rest")["next"], model.run(FEEDS)["next"])
    with pytest.raises(NpumakeError, match='no entry point "decode", only main, encode'):
        model.run(FEEDS, "decode")


def test_parts_that_do_not_fit_are_refused(folder):
    package = load_mxq(folder / "m.mxq")
    with pytest.raises(NpumakeError, match='damaged: nothing computes "summed"'):
        load_mxq(saved(package.with_segments(package.entry_point.segments[::-1]), folder))
    with pytest.raises(NpumakeError, match='damaged: "next" cannot be fed back to "x"'):
        load_mxq(saved(replace(package, state=(Feedback("x", "next"),)), folder))


def test_a_segment_may_hold_another_toolchains_files(folder, monkeypatch):
    package, program = load_mxq(folder / "m.mxq"), ProgramFiles({"model.bin": b"\1\2"}, ["x", "state"], ["next"])
    package = package.with_segments((NpuSegment({"single": program}),))
    with pytest.raises(NpumakeError, match="not for its target's toolchain"):
        load_mxq(saved(package, folder))
    monkeypatch.setattr("npumake.package.mxq.target_from", lambda fields: Target(**fields))
    file = saved(replace(package, target=Target(name="other", toolchain="qdq")), folder)
    assert load_mxq(file).segments[0].programs == {"single": program}
    assert describe_package(load_mxq(file)).segments == ["npu_body"]
    with pytest.raises(NpumakeError, match="nothing here can run a package for other"):
        load(file)
