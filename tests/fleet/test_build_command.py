"""`npumake build` and plain `snakemake`: options, failures, gates, the report and the exit status."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from projects import EVERY_STAGE, PACKAGE, Project, model_bytes

from commands import npumake
from npumake.config.figures import PackageFigures
from npumake.config.gates import failed_gates
from npumake.config.resources import ROOT, built_in


def test_the_report_and_the_build_folder_follow_the_interface(first_build):
    steps = first_build.report["steps"]
    assert [(step["model"], step["target"], step["stage"], step["status"]) for step in steps] == [
        ("net", None, "import", "built"),
        ("net", None, "stats", "built"),
        *(("net", "aries-rb", stage, "built") for stage in ("mblt", "partition", "mxq", "eval")),
    ]
    assert all(step["reason"] == "it was not built before" and step["seconds"] > 0 for step in steps)
    folder = first_build / "build/net"
    assert {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()} == {
        "graph.onnx",
        "stats.npz",
        *(f"aries-rb/{name}" for name in ("model.mblt", "partition.json", "model.mxq", "eval.json")),
    }
    (package,) = first_build.report["packages"]
    of_others = {"vendor", "device_bytes", "float_layers", "memory_bytes"}
    assert package["figures"].keys() == PackageFigures.__annotations__.keys() - of_others
    assert package["figures"]["bytes"] == len(first_build.read())
    assert package["figures"]["sqnr_db"] == json.loads(first_build.read("build/net/aries-rb/eval.json"))["sqnr_db"]


@pytest.mark.slow
def test_broken_models_fail_alone_and_lose_their_packages(built):
    for name in ("cut", "gone"):
        (built / f"{name}.onnx").write_bytes(built.read("net.onnx"))
        built.manifest(name, model=f"{name}.onnx")
    built.build()
    assert built.has("build/cut/aries-rb/model.mxq") and built.has("build/gone/aries-rb/model.mxq")

    (built / "cut.onnx").write_bytes(model_bytes()[:999])
    (built / "gone.onnx").unlink()
    for stage in ("mblt", "partition"):
        shutil.rmtree(built / ".npumake" / stage)
    built.build("--cores", 1, status=1)
    assert set(built.steps("built", model="net")) == {"mblt", "partition"} and built.has(PACKAGE)
    for name in ("cut", "gone"):
        assert f"{name}.onnx" in built.steps("failed", model=name)["import"]
        assert built.steps("skipped", model=name) == dict.fromkeys(EVERY_STAGE - {"import"}, "the import stage failed")
        assert f"error: {name} import: {name}.onnx" in built.printed
        assert not built.has(f"build/{name}")


def test_a_wrong_manifest_gives_status_2_and_the_others_are_published(built):
    shutil.rmtree(built / "build")
    (built / "typo.yaml").write_text("model: net.onnx\ntargets: [aries-rb]\ncalibraton: {data: calib}\n")
    built.build(status=2)
    assert 'typo.yaml:3: calibraton: unknown key\n  did you mean "calibration"?' in built.printed
    assert set(built.steps("failed", model="typo")) == {"import"} and built.has(PACKAGE)


def test_a_gate_withholds_the_package_and_rebuilds_nothing(built):
    built.manifest(gates={"min_sqnr_db": 200, "max_latency_ms": 1e-6, "min_npu_share": 1})
    assert built.build(status=1) == {}
    reason = built.steps("failed")["eval"]
    assert "gate min_sqnr_db" in reason and "gate max_latency_ms" in reason and "min_npu_share" not in reason
    assert not built.has(PACKAGE) and built.has("build/net/aries-rb/eval.json")

    built.manifest(gates={"min_sqnr_db": 20})
    assert built.build() == {} and built.has(PACKAGE)


@pytest.mark.parametrize(
    ("gate", "figures", "passing", "failing"),
    [
        (
            "max_accuracy_drop",
            {"metric": {"name": "top1", "float": 80.7, "quantized": 80.2, "drop": 80.7 - 80.2}},
            0.5,
            0.49,
        ),
        ("min_sqnr_db", {"min_sqnr_db": 30.0}, 30, 30.1),
        ("min_npu_share", {"npu_mac_share": 0.95}, 0.95, 0.96),
        ("max_latency_ms", {"latency_ms": 2.0}, 2, 1.99),
    ],
)
def test_a_figure_at_its_limit_passes(gate, figures, passing, failing):
    assert failed_gates({gate: passing}, figures) == {}
    (failure,) = failed_gates({gate: failing}, figures).values()
    assert failure.startswith(f"gate {gate}: ") and failure.endswith(f"the limit is {failing}")


@pytest.mark.slow
def test_until_partition_needs_no_samples_and_says_which_gates_it_left(built):
    shutil.rmtree(built / "build")
    (built / "net.yaml").write_text("model: net.onnx\ntargets: [aries-rb]\ngates: {max_latency_ms: 1}\n")
    built.build("--until", "partition")
    assert set(built.steps("cached")) == {"import", "mblt", "partition"}
    assert "before these gates could be checked: max_latency_ms" in built.printed
    assert built.has("build/net/aries-rb/partition.json") and not built.has(PACKAGE)

    built.build(status=2)
    assert "calibration: {data: FOLDER}" in built.printed


def test_a_short_build_keeps_the_package_unless_it_outdates_it(built):
    built.build("--until", "import")
    assert built.has(PACKAGE)
    (built / "net.onnx").unlink()
    built.build("--until", "import", status=1)
    assert not built.has(PACKAGE)


def test_a_dry_run_says_why_and_writes_nothing(built):
    def files():
        return {file: file.read_bytes() for file in built.folder.rglob("*") if file.is_file()}

    built.manifest(compile={"quantization": {"range": "minmax"}})
    before = files()
    printed = npumake("build", "--dry-run", cwd=built.folder)
    assert "net/aries-rb mxq: setting compile.quantization.range changed" in printed
    assert "2 of 6 steps would be built" in printed
    assert files() == before

    (built / "net.onnx").unlink()
    assert "net.onnx: cannot be read" in npumake("build", "--dry-run", cwd=built.folder, status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--until", "partiton"], 'did you mean "partition"?'),
        (["--cores", "0"], "--cores"),
        (["nowhere"], "nowhere: does not exist"),
        (["calib/000.npy"], "is not a manifest"),
        ([], "holds no manifest"),
    ],
)
def test_wrong_usage_gives_status_2(empty, arguments, message):
    assert message in npumake("build", *arguments, cwd=empty.folder, status=2)
    assert not empty.has("build")


@pytest.mark.slow
def test_plain_snakemake_builds_a_checkout_and_goes_on_after_a_failure(built, first_build):
    for name in ("Snakefile", "rules", "profiles"):
        (built / name).symlink_to(ROOT / name)
    (built / "configs/models").mkdir(parents=True)
    calibration = {"data": "../../calib"}
    built.manifest("configs/models/net", model="../../net.onnx", calibration=calibration)
    built.manifest("configs/models/broken", model="../../calib/000.npy", calibration=calibration)
    for stage in ("mblt", "partition"):
        shutil.rmtree(built / ".npumake" / stage)
    shutil.rmtree(built / "build")

    def snakemake(status):
        command = [sys.executable, "-m", "snakemake", "--cores", "2"]
        run = subprocess.run(command, cwd=built.folder, capture_output=True, text=True)
        assert run.returncode == status and "Traceback" not in run.stderr, run.stdout + run.stderr

    snakemake(1)
    assert set(built.steps("built")) == {"mblt", "partition"} and set(built.steps("failed")) == {"import"}
    assert built.read() == first_build.read()

    (built / "configs/models/broken.yaml").unlink()
    snakemake(0)
    assert set(built.steps("cached")) == EVERY_STAGE


@pytest.mark.slow
def test_names_stay_text_in_commands_and_on_the_console(tmp_path):
    name = """[red]it's a "net" $(touch oops) `touch oops` {key} :smile: é"""
    project = Project(tmp_path / name)
    project.folder.mkdir()
    (project / f"{name}.onnx").write_bytes(model_bytes())
    shutil.copy(built_in("target")["aries-rb"], project / f"{name} chip.yaml")
    project.manifest(name, model=f"{name}.onnx", targets=[f"{name} chip.yaml"])

    assert set(project.build("--until", "mblt", env={"NPUMAKE_STORE": f"{name} store"})) == {"import", "mblt"}
    assert f"{name}/{name} chip mblt: it was not built before" in project.printed
    assert project.has(f"build/{name}/{name} chip/model.mblt") and project.has(f"{name} store/mblt")
    assert not [*tmp_path.rglob("oops")]


def test_control_codes_in_a_name_are_spelled_out(built):
    built.manifest("a\x1b[2Jb")
    built.build()
    assert "\x1b" not in built.printed and "a\\x1b[2Jb" in built.printed


@pytest.mark.slow
def test_a_local_build_loads_no_snakemake_plugin_and_no_library_from_the_project(built, tmp_path):
    (plugin := tmp_path / "site/snakemake_executor_plugin_broken").mkdir(parents=True)
    for file in (plugin / "__init__.py", built / "snakemake.py", built / "llvmlite.py"):
        file.write_text("raise ImportError")
    built.manifest(compile={"quantization": {"weight_bits": 4}})
    path = os.pathsep.join(filter(None, [str(plugin.parent), os.environ.get("PYTHONPATH")]))
    assert set(built.build(env={"PYTHONPATH": path})) == {"mxq", "eval"}
