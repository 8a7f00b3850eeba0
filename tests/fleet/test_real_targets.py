"""Builds for real chips, with the vendors' own tools: deploy/, its gates, keys, lock file and reports."""

import json
import os
import shutil
from contextlib import chdir
from importlib import metadata

import numpy as np
import onnx
import onnxruntime
import pytest
from filelock import FileLock
from projects import Project

from nets import small_cnn, write_samples
from npumake import load
from npumake.fleet.keys.code import toolchain_files
from npumake.fleet.results.lock import Lock

ETHOS, CPU = "ethos-u55-128", "cpu-int8"
TARGETS = ["aries-rb", CPU, ETHOS]
DEPLOYED = {CPU: {"model.json", "model.onnx"}, ETHOS: {"model.json", "model.tflite", "model_vela.tflite"}}


@pytest.fixture(scope="session")
def chips_build(tmp_path_factory):
    """One model, built, locked, uploaded and recorded as a baseline once for all of pytest's workers."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "chips_build"
    project = Project(root / "project")
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            write_samples(project / "calib")
            onnx.save(small_cnn(), project / "net.onnx")
            project.manifest(targets=TARGETS)
            env = {"NPUMAKE_STORE": "", "NPUMAKE_REMOTE_CACHE": str(root / "cache")}
            (root / "printed.txt").write_text(project.run("lock", env=env))
            project.run("baseline", "--output", "baseline.json", env=env)
    return project


@pytest.fixture
def chips(chips_build, tmp_path):
    ignored = shutil.ignore_patterns("claims")
    return Project(shutil.copytree(chips_build.folder, tmp_path / "project", ignore=ignored))


def figures_of(project):
    return {each["target"]: each["figures"] for each in project.report["packages"]}


def deployed(project, target):
    return {file.name: file.read_bytes() for file in (project / f"build/net/{target}").glob("deploy/*")}


def test_one_import_and_one_calibration_feed_every_chip(chips_build):
    shared = [step["stage"] for step in chips_build.report["steps"] if step["target"] is None]
    assert shared == ["import", "stats", "sensitivity"]
    assert {target: set(deployed(chips_build, target)) for target in TARGETS} == DEPLOYED | {"aries-rb": set()}
    runners = [json.loads(chips_build.read(f"build/net/{target}/eval.json"))["runner"] for target in TARGETS]
    assert runners == ["npumake's simulator", "onnxruntime", "LiteRT's reference kernels"]


def test_each_figure_says_where_it_comes_from(chips_build):
    figures = figures_of(chips_build)
    assert [figures[target]["sources"]["latency_ms"] for target in TARGETS] == ["model", "measured", "vendor"]
    assert [figures[target]["sources"]["sram_bytes"] for target in TARGETS] == ["model", "unknown", "vendor"]
    measured = json.loads(chips_build.read(f"build/net/{CPU}/measured.json"))
    assert figures[CPU]["latency_ms"] == measured["latency_ms"] <= measured["median_latency_ms"]
    assert figures[ETHOS]["device_bytes"] == len(deployed(chips_build, ETHOS)["model_vela.tflite"])
    rows = {line.split()[1]: line for line in chips_build.read("../printed.txt").decode().split("\n") if " dB " in line}
    assert "measured" in rows[CPU] and "unknown" in rows[CPU] and "vendor" in rows[ETHOS]


def test_model_json_leads_to_the_outputs_that_the_package_gives(chips_build):
    folder = chips_build / f"build/net/{CPU}"
    described = json.loads((folder / "deploy/model.json").read_text())
    (port,), (segment,) = described["inputs"], described["segments"]
    assert (port["layout"], described["tools"]["onnxruntime"]) == ("NCHW", onnxruntime.__version__)
    feeds = {port["name"]: np.random.default_rng(0).normal(size=port["shape"]).astype(port["dtype"])}
    (expected,) = onnxruntime.InferenceSession(folder / "deploy" / segment["file"]).run(None, feeds)
    np.testing.assert_allclose(load(folder / "model.mxq").run(feeds)["logits"], expected, atol=1e-5)


@pytest.mark.slow
def test_a_failed_gate_withholds_deploy_and_an_unknown_figure_fails_it(chips):
    before, needed = chips.published(), figures_of(chips)[ETHOS]["sram_bytes"]
    chips.manifest(targets=[CPU, ETHOS], gates={"max_sram_bytes": needed - 1})
    assert chips.build(status=1) == {}
    assert f"needs {needed} bytes" in chips.steps("failed", target=ETHOS)["eval"]
    assert "is unknown" in chips.steps("failed", target=CPU)["eval"]
    assert not any(chips.has(f"build/net/{each}/{name}") for each in DEPLOYED for name in ("deploy", "model.mxq"))
    assert json.loads(chips.read(f"build/net/{ETHOS}/partition.json"))["placed_by"] == "vendor"
    chips.manifest(targets=[ETHOS], gates={"max_sram_bytes": needed})
    assert chips.build() == {} and not chips.has(f"build/net/{CPU}")
    assert chips.published().items() < before.items() and set(deployed(chips, ETHOS)) == DEPLOYED[ETHOS]


def test_the_remote_cache_brings_deploy(chips, chips_build):
    clone = chips.clone("clone")
    assert clone.build("--locked", "--remote-cache", chips_build / "../cache") == {}
    assert clone.published() == chips.published()


def test_a_real_chip_leaves_the_other_targets_alone(chips):
    def keys():
        return {step.where: step.key for step in chips.plan().steps}

    with_chips = keys()
    chips.manifest()
    assert keys().items() < with_chips.items() and ("net", None, "sensitivity") not in keys()
    chips.manifest(targets=TARGETS)
    with chdir(chips.folder):
        Lock.read().refuse_drift(chips.plan(targets=["aries-rb"]))


def test_a_toolchains_version_and_files_are_in_the_keys_that_it_bears_on(chips, monkeypatch):
    (package,) = (step for step in chips.plan().steps if step.where == ("net", ETHOS, "mxq"))
    assert set(toolchain_files("ethos")) < package.work.inputs.code.keys()
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "0.1" if name == "ethos-u-vela" else installed(name))
    stale = chips.stale()
    assert stale.keys() == {"mxq", "eval"} and "ethos-u-vela changed" in stale["mxq"]
    with chdir(chips.folder):
        assert Lock.read().versions["ethos-u-vela"] == {installed("ethos-u-vela")}


def test_a_missing_toolchain_fails_its_target_alone(chips):
    chips.manifest(targets=[*TARGETS, "rk3588"])
    assert chips.build(status=1, env={"NPUMAKE_RKNN_PYTHON": ""}) == {}
    assert [each["status"] for each in chips.report["packages"]] == ["cached"] * 3 + ["failed"]
    assert "NPUMAKE_RKNN_PYTHON" in chips.steps("failed")["mblt"]


@pytest.mark.slow
def test_timing_noise_changes_no_lock_file_and_is_no_regression(chips):
    locked, baseline = chips.read("npumake.lock"), json.loads(chips.read("baseline.json"))
    shutil.rmtree(chips / ".npumake/measure")
    chips.run("lock")
    assert chips.steps("built").keys() == {"measure"} and chips.read("npumake.lock") == locked
    values = {each["target"]: each["values"] for each in baseline["packages"]}
    values[CPU]["timing"] /= 100
    values[ETHOS]["sram"] /= 2
    (chips / "baseline.json").write_text(json.dumps(baseline))
    printed = chips.run("regress", "--baseline", "baseline.json", status=1)
    assert "on-chip memory rose" in printed and CPU not in printed
    assert b"measured latency" in chips.read("build/dashboard.html")


@pytest.mark.slow
def test_verify_passes_over_timings_and_sees_an_edited_deployed_file(chips):
    (chips / f"build/net/{ETHOS}/deploy/model.tflite").write_bytes(b"edited")
    lines = chips.run("verify", status=1).splitlines()
    assert [line for line in lines if "deploy/model.tflite is not the file" in line]
    assert [line for line in lines if CPU in line and "identical" in line]


@pytest.mark.slow
def test_the_commands_give_a_real_chips_files_or_say_why_not(chips):
    package = f"build/net/{ETHOS}/model.mxq"
    chips.run("export", package, "--deploy", "--output", "out")
    assert {file.name: file.read_bytes() for file in (chips / "out").iterdir()} == deployed(chips, ETHOS)
    assert "--deploy" in chips.run("export", package, "--output", "x.onnx", status=2)
    assert "vendor's tools" in chips.run("profile", package, status=2)
    chips.run("export", f"build/net/{CPU}/model.mxq", "--output", "x.onnx")
    assert onnx.load(chips / "x.onnx").graph == onnx.load_from_string(deployed(chips, CPU)["model.onnx"]).graph
    shutil.copy(chips / "net.onnx", chips / "model.onnx")
    assert "already has" in chips.run("export", f"build/net/{CPU}/model.mxq", "--deploy", "--output", ".", status=2)
