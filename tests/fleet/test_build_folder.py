"""The build folder holds real, current files, and npumake touches only those that it wrote."""

import json
import os
import shutil

import pytest
from projects import PACKAGE, model_bytes

from npumake.fleet.stages.table import STAGES

MINMAX = {"quantization": {"range": "minmax"}}


def test_a_users_files_and_backups_stay(built):
    (built / "build/net/aries-rb/model.qdq.onnx").write_text("mine")
    shutil.copytree(built / "build/net/aries-rb", built / "build/net/backup", symlinks=True)
    before = built.published()
    assert built.build() == {} and built.published() == before

    (built / "net.yaml").rename(built / "renamed.yaml")
    built.build()
    own = {name: data for name, data in before.items() if "backup" in name or "qdq" in name}
    assert {name: data for name, data in built.published().items() if name.startswith("build/net/")} == own


@pytest.mark.slow
def test_a_file_in_the_way_fails_its_step_and_stays(built):
    (built / "build/source").mkdir()
    (built / "build/source/graph.onnx").write_bytes(model_bytes())
    built.manifest("source", model="build/source/graph.onnx")
    (built / "build/net/aries-rb/model.qdq.onnx").write_text("mine")
    built.manifest(export="qdq")
    built.build(status=1)
    assert "is a source of this model" in built.steps("failed", model="source")["import"]
    assert "was not written by npumake" in built.steps("failed", model="net")["export"]
    assert built.read("build/source/graph.onnx") == model_bytes()
    assert built.read("build/net/aries-rb/model.qdq.onnx") == b"mine"


def test_overwriting_a_package_reaches_nothing_else_and_loses_nothing(built):
    package = built.read()
    assert not [
        file
        for file in (built / "build").rglob("*")
        if file.is_symlink() or (file.stat().st_nlink > 1 and file.is_file())
    ]
    (built / PACKAGE).write_bytes(b"mine")
    assert built.build() == {} and built.read() == package
    assert [file.read_bytes() for file in (built / PACKAGE).parent.glob("model.mxq.changed-*")] == [b"mine"]


def test_the_links_of_version_1_become_files_and_a_backup_of_them_stays(built):
    before, state = built.published(), json.loads(built.read("build/.state.json"))
    for step in built.report["steps"]:
        stored = built / ".npumake" / step["stage"] / step["key"] / STAGES[step["stage"]].file
        (link := built / "build/net" / (step["target"] or "") / stored.name).unlink()
        link.symlink_to(os.path.relpath(stored, link.parent))
    shutil.copytree(built / "build/net/aries-rb", built / "build/net/backup", symlinks=True)
    del state["files"]
    (built / "build/.state.json").write_text(json.dumps(state))

    assert built.build() == {}
    assert {name: built.read(name) for name in before} == before and not (built / PACKAGE).is_symlink()
    assert (built / "build/net/backup/model.mxq").is_symlink()


@pytest.mark.slow
def test_a_partial_build_keeps_what_is_current_and_removes_what_is_not(built):
    built.manifest(targets=["aries-rb", "regulus-ra"])
    built.build()
    built.run("view", "build/net/aries-rb/model.mblt")
    before = built.published()
    for arguments in (("--until", "partition"), ("--target", "regulus-ra"), ("--until", "mxq")):
        assert built.build(*arguments) == {} and built.published() == before

    built.manifest(targets=["aries-rb", "regulus-ra"], gates={"min_sqnr_db": 199})
    built.build("--until", "partition")
    assert set(before) - set(built.published()) == {PACKAGE, "build/net/regulus-ra/model.mxq"}

    built.manifest(targets=["aries-rb", "regulus-ra"], compile=MINMAX)
    built.build("--target", "regulus-ra")
    assert {f.name for f in (built / "build/net/aries-rb").iterdir()} == {"model.html", "model.mblt", "partition.json"}

    (built / "net.onnx").write_bytes(model_bytes(1))
    built.build("--until", "import")
    assert list(built.published()) == ["build/net/graph.onnx"]


@pytest.mark.slow
def test_a_refused_build_leaves_no_report(built):
    report = built.read("build/report.json")
    built.run("build", "--dry-run", "--no-such-option", status=2)
    assert built.has("build/report.json")
    for arguments in (("--locked",), ("--no-such-option",), ("--model", "other")):
        (built / "build/report.json").write_bytes(report)
        built.run("build", *arguments, status=2)
        assert not built.has("build/report.json") and built.has(PACKAGE)

    (built / "build/report.json").write_text("{}")
    assert "is not npumake's" in built.run("build", status=2) and built.read("build/report.json") == b"{}"


@pytest.mark.slow
def test_a_comparison_that_cannot_be_made_leaves_no_reports(built):
    built.run("baseline", "--output", "baseline.json")
    reports = ["build/junit.xml", "summary.md", "build/dashboard.html"]
    regress = "regress", "--markdown", "summary.md", "--baseline"
    for wrong in (("missing.json",), ("baseline.json", "--sqnr-tolerance", "-1")):
        built.run(*regress, "baseline.json")
        assert all(map(built.has, reports))
        built.run(*regress, *wrong, status=2)
        assert not any(map(built.has, reports))
    built.run(*regress, "baseline.json", "--html", "baseline.json", status=2)
    assert built.has("baseline.json")
