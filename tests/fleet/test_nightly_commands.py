"""`baseline` and `regress` on real builds."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import yaml
from projects import model_bytes
from typer.main import get_command

from commands import npumake
from nets import small_cnn
from npumake.cli.main import application, main

EXAMPLES = Path(__file__).parents[2] / "examples"
REGRESS = ("regress", "--baseline", "baseline.json")
FOUR_BITS = {"quantization": {"weight_bits": 4}}


@pytest.fixture
def run(built, capsys, monkeypatch):
    """Runs a command in this process, in a project that has a baseline. Gives all that was printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["npumake", *map(str, arguments)])
        with chdir(built.folder), pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(capsys.readouterr())
        assert ended.value.code == status, printed
        return printed

    run("baseline", "--output", "baseline.json")
    return run


def views(project):
    return [
        project / "build" / unquote(link)
        for link in re.findall(r'"view":"(.*?)"', project.read("build/dashboard.html").decode())
    ]


def test_a_quiet_night_passes_and_redraws_nothing(built, run):
    recorded = built.read("baseline.json")
    assert "drawing 1 graph view" in run(*REGRESS)
    (view,) = views(built)
    assert "net/aries-rb/model.mblt" in view.read_text()
    assert "compared before" in run(*REGRESS)
    run("build")
    printed = run(*REGRESS)
    assert "No regression in 1 package" in printed
    assert "drawing" not in printed
    shutil.rmtree(built / "build")
    assert len(list((built / "npumake-history").iterdir())) == 2
    assert built.read("baseline.json") == recorded


def test_a_tightened_gate_is_a_setting_until_it_is_accepted(built, run):
    built.manifest(gates={"min_sqnr_db": 200})
    run("build", status=1)
    printed = run(*REGRESS, status=1)
    assert "began to fail: net/aries-rb\n  fails the gate min_sqnr_db" in printed
    assert "setting: gates.min_sqnr_db was added" in printed
    assert "recorded as failing" in run("baseline", "--output", "baseline.json")
    assert "failing: net/aries-rb" in run(*REGRESS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("accident", "said"),
    [
        (lambda project: (project / "net.onnx").unlink(), "model: its source can no longer be read"),
        (lambda project: shutil.rmtree(project / "calib"), "data: its samples or labels can no longer be read"),
        (lambda project: project.manifest(targets=["aries"]), "setting: the manifest"),
    ],
)
def test_what_cannot_be_read_has_begun_to_fail(built, run, accident, said):
    accident(built)
    npumake("build", cwd=built.folder, status=2 if "manifest" in said else 1)
    printed = run(*REGRESS, status=1)
    assert "1 of 1 package regressed: 1 began to fail" in printed
    assert said in printed


def test_a_renamed_model_has_vanished_and_its_new_name_stays_text(built, run):
    name = "$(touch pwned) <b>'n\" #1?"
    (built / "net.yaml").rename(built / f"{name}.yaml")
    run("build")
    printed = run(*REGRESS, "--html", "build/my #1 page.html", status=1)
    assert f"new: {name}/aries-rb" in printed
    assert "vanished: net/aries-rb" in printed
    assert '"view":"my%20%231%20page_files/' in built.read("build/my #1 page.html").decode()
    assert "No regression" in run(*REGRESS, "--model", name)
    assert not list(built.folder.rglob("pwned"))


def test_wrong_usage_is_status_2_and_touches_no_baseline(built, run):
    recorded = built.read("baseline.json")
    assert "does not exist" in run("regress", "--baseline", "nowhere.json", status=2)
    assert "is not a baseline" in run("regress", "--baseline", "build/report.json", status=2)
    assert "both --baseline and --junit" in run(*REGRESS, "--junit", "build/../baseline.json", status=2)
    assert "cannot be written" in run(*REGRESS, "--markdown", "net.onnx/summary.md", status=2)
    assert 'did you mean "net"' in run(*REGRESS, "--model", "nett", status=2)
    assert "0 or more" in run(*REGRESS, "--size-tolerance", "nan", status=2)
    run("build", "--until", "partition")
    assert "stopped at partition" in run(*REGRESS, status=2)
    shutil.rmtree(built / "build")
    assert "no build" in run(*REGRESS, status=2)
    assert "no build" in run("baseline", "--output", "baseline.json", status=2)
    assert built.read("baseline.json") == recorded


@pytest.mark.slow
def test_the_cron_line_is_silent_until_a_setting_costs_accuracy(built, run, tmp_path):
    (home := tmp_path / "my home").mkdir()
    (home / "models").symlink_to(built.folder)
    (built / ".venv").symlink_to(sys.prefix)
    (line,) = [each for each in (EXAMPLES / "nightly.crontab").read_text().splitlines() if not each.startswith("#")]
    assert "%" not in line, "cron would end the command there"
    bare = {"HOME": str(home), "LOGNAME": "nightly", "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}
    bare |= {name: os.environ[name] for name in os.environ.keys() & {"PYTHONPATH"}}  # For a checkout not installed.

    def night():
        command = ["/bin/sh", "-c", line.split(maxsplit=5)[5]]
        done = subprocess.run(command, env=bare, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert night() == (0, "")
    built.manifest(compile=FOUR_BITS)
    status, mail = night()
    assert status == 1
    assert "got worse: net/aries-rb\n  SQNR fell" in mail
    assert "setting: compile.quantization.weight_bits changed from 8 to 4" in mail
    assert "the first stage that differs is mxq" in mail
    assert "weight_bits" in ElementTree.parse(built / "build/junit.xml").find(".//failure").text
    assert "weight_bits" in built.read("build/summary.md").decode()
    assert "No regression" in run(
        *REGRESS, "--sqnr-tolerance", 100, "--size-tolerance", 100, "--latency-tolerance", 100
    )


def test_the_workflow_uses_real_options_and_files():
    workflow = (EXAMPLES / "nightly-workflow.yml").read_text()
    steps = yaml.safe_load(workflow)["jobs"]["regress"]["steps"]
    lines = [step["run"].split()[1:] for step in steps if step.get("run", "").startswith("npumake ")]
    commands = get_command(application()).commands
    parsed = {name: commands[name].make_context(name, given).params for name, *given in lines}
    assert list(parsed) == ["build", "regress", "gc"]
    assert all(str(parsed["regress"][name]) in workflow for name in ("junit", "markdown", "html", "history"))


@pytest.mark.slow
def test_data_and_model_are_told_apart_with_the_baseline_alone(built, run):
    shutil.rmtree(built / ".npumake")
    for file in (built / "calib").iterdir():
        np.save(file, np.load(file) * (1000 if file == min((built / "calib").iterdir()) else 1))
    built.build()
    printed = run(*REGRESS, status=1)
    assert re.findall(r"cause, (\w+): (.*)", printed) == [("data", "calibration sample 000.npy changed")]
    assert "the first stage that differs is stats" in printed
    (old_view,) = views(built)

    run("baseline", "--output", "baseline.json")
    (built / "net.onnx").write_bytes(model_bytes()[:200])
    built.build(status=1)
    printed = run(*REGRESS, status=1)
    assert "fails in import\n    cause, model: model file changed" in printed
    assert not old_view.exists()


@pytest.mark.slow
@pytest.mark.long
def test_a_slower_compiler_is_blamed_by_its_module(built, run, tmp_path):
    later = tmp_path / "later"
    for folder in ("compiler", "configs", "profiles", "rules"):
        shutil.copytree(EXAMPLES.parent / folder, later / folder)
    shutil.copy(EXAMPLES.parent / "Snakefile", later)
    with (later / "compiler/npumake/toolchains/native/sim/costs.py").open("a") as costs:
        costs.write("PIPELINE_CYCLES *= 10\n")
    built.build(env={"PYTHONPATH": str(later / "compiler")})
    printed = run(*REGRESS, status=1)
    assert "est. latency rose" in printed
    assert re.findall(r"cause, (.*)", printed) == ["compiler: the compiler's code in toolchains/native/sim changed"]
    assert "the first stage that differs is mxq" in printed


@pytest.mark.slow
def test_swapped_outputs_fail_without_labels_and_causes_name_their_files(built, run):
    (built / "ours.yaml").write_text("quantization: {range: percentile}\n")
    built.manifest(preset="ours.yaml")
    run("build")
    printed = " ".join(run(*REGRESS, "--sqnr-tolerance", 9).split())
    assert "changed: net/aries-rb" in printed
    assert 'compile.quantization.range changed from "mse" to "percentile", in the preset ours.yaml' in printed

    model = small_cnn()
    for each in model.graph.initializer[-2:]:
        each.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(each)[[1, 0, *range(2, 10)]], each.name))
    onnx.save(model, built / "net.onnx")
    built.manifest()
    run("build")
    printed = " ".join(run(*REGRESS, status=1).split())
    assert re.search(r'got worse: net/aries-rb.*"logits" drifted by \d+.* model file changed: net.onnx had', printed)
    assert "SQNR fell" not in printed


@pytest.mark.slow
def test_a_failed_metric_leaves_the_sqnr_and_is_tried_again(built, run):
    (built / "labels.csv").write_text("".join(f"{each.name},77\n" for each in (built / "calib").iterdir()))
    built.manifest(evaluation={"labels": "labels.csv"})
    for _ in range(2):
        printed = run("build", status=1)
        assert "there are the labels 77" in printed and re.search(r"failed +\d+\.\d dB", printed)
        assert json.loads(built.read("build/net/aries-rb/eval.json"))["sqnr_db"] > 20
        assert not built.has("build/net/aries-rb/model.mxq")
        assert built.stale() == {"eval": "its metric failed last time"}
    assert "fails in eval" in run(*REGRESS, status=1)
