"""Locking a fleet, and building it again without the cache."""

import json
import shutil
from hashlib import sha256
from importlib import metadata

import pytest
from projects import PACKAGE, model_bytes


def lock_of(project):
    return json.loads(project.read("npumake.lock"))


def step_of(lock, stage, model="net"):
    return next(step for step in lock["steps"] if (step["model"], step["stage"]) == (model, stage))


@pytest.mark.slow
def test_the_lock_file_holds_sources_settings_versions_and_packages(built):
    built.run("lock")
    lock, written = lock_of(built), built.read("npumake.lock")
    assert step_of(lock, "import")["sources"]["model file"] == sha256(built.read("net.onnx")).hexdigest()
    assert (
        lock["lists"][step_of(lock, "stats")["data"]]["calibration sample 000.npy"]
        == sha256(built.read("calib/000.npy")).hexdigest()
    )
    assert step_of(lock, "mxq")["settings"]["compile.quantization.range"] == "mse"
    assert lock["lists"][step_of(lock, "mxq")["tools"]]["library numpy"] == metadata.version("numpy")
    assert step_of(lock, "mxq")["files"] == {"model.mxq": sha256(built.read()).hexdigest()}
    assert str(built.folder).encode() not in written
    assert built.build("--locked") == {}
    built.run("lock")
    assert built.read("npumake.lock") == written


@pytest.mark.slow
def test_drift_is_refused_before_anything_is_built(built):
    assert "npumake lock" in built.run("build", "--locked", status=2)
    built.manifest("gone")
    built.run("lock")
    before = built.entries(), built.published()
    (built / "gone.yaml").rename(built / "new.yaml")
    built.manifest(compile={"quantization": {"range": "minmax"}}, targets=["aries-rb", "regulus-ra"])
    (built / "npumake.lock").write_text(built.read("npumake.lock").decode().replace(metadata.version("onnx"), "0.1"))
    printed = built.run("build", "--locked", status=1)
    for said in (
        "gone: the model was removed",
        "new: the model is not in",
        "library onnx changed from 0.1",
        '"minmax"',
    ):
        assert said in printed
    assert "the target regulus-ra is not in the lock file" in printed
    assert (built.entries(), built.published()) == before


def test_a_package_that_is_not_the_locked_one_is_withheld(built):
    built.run("lock")
    lock = lock_of(built)
    step_of(lock, "stats")["files"]["stats.npz"] = step_of(lock, "mxq")["files"]["model.mxq"] = "0" * 64
    (built / "npumake.lock").write_text(json.dumps(lock).replace("\n", "\r\n"))
    built.build("--locked", status=1)
    assert "the stats stage differs first" in built.steps("failed")["mxq"] and not built.has(PACKAGE)


@pytest.mark.slow
def test_locking_a_part_or_a_failing_model_keeps_the_other_entries(built):
    built.manifest("other")
    built.run("lock")
    before = lock_of(built)
    built.run("lock", "--model", "other")
    built.manifest(gates={"min_npu_share": 1, "max_latency_ms": 1e-9})
    assert "were not locked" in built.run("lock", status=1)
    assert lock_of(built) == before


@pytest.mark.parametrize(
    ("text", "said"), [("<<<<<<< HEAD", "merge conflict"), ("[]", "damaged"), ('{"version": 9}', "upgrade")]
)
def test_a_wrong_lock_file_is_named_and_kept(built, text, said):
    (built / "npumake.lock").write_text(text)
    assert said in built.run("lock", status=2)
    assert built.read("npumake.lock") == text.encode()


@pytest.mark.slow
def test_a_locked_build_takes_the_hub_commit_of_its_day(built, hub):
    hub.files = {"main/model.onnx": built.read("net.onnx"), "main/net.weights": built.read("net.weights")}
    built.manifest(model="hf://org/net")
    built.run("lock")
    (commit,) = lock_of(built)["models"]["net"]["revisions"].values()
    hub.files = {name.replace("main", commit): data for name, data in hub.files.items()} | {
        "main/model.onnx": model_bytes(1)
    }
    shutil.rmtree(built.folder.with_name("hub"))
    assert "model file changed" in built.run("status")
    assert built.build("--locked") == {}


@pytest.mark.slow
def test_verify_names_the_first_stage_that_differs(built):
    for name in ("altered", "edited"):
        built.manifest(name)
    built.build("--until", "mxq")
    link = built / "build/altered/aries-rb/model.mxq"
    link.unlink()
    link.write_bytes(built.read()[:-1])
    built.manifest("edited", calibration={"data": "calib", "samples": 5})
    before = built.entries(), built.published()

    printed = built.run("verify", status=1)
    assert "net/aries-rb: identical" in printed
    assert "altered/aries-rb: differs, first in the mxq stage\n  model.mxq is not the file that was built" in printed
    assert "edited/aries-rb: differs, first in the stats stage\n  setting calibration.samples changed" in printed
    assert (built.entries(), built.published()) == before


@pytest.mark.slow
def test_verify_takes_the_lock_file_in_a_fresh_clone_and_finds_an_unseeded_script(built):
    code = "import onnx, random; m = onnx.load(sys.argv[2]); w = m.graph.initializer[0]"
    code += "\nw.raw_data = random.randbytes(2) + w.raw_data[2:]; onnx.save(m, sys.argv[1]); sys.exit()"
    built.scripted("dice", code)
    built.run("lock")
    printed = built.clone("fresh").run("verify", status=1)
    assert "net/aries-rb: identical" in printed and "compared with npumake.lock" in printed
    assert "dice/aries-rb: differs, first in the import stage" in printed and "unseeded" in printed
