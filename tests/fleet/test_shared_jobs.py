"""Cheap steps share a job, and are still cached, reported and failed one by one."""

import os
from contextlib import chdir

import pytest
from projects import model_bytes

from npumake.fleet.build import Build
from npumake.fleet.plan import BuildRequest

CRASH = """
import os, signal, sys

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crashing.onnx") and "numpy" in sys.modules:
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

if "npumake.fleet.execute.snakemake_process" in sys.orig_argv:
    sys.addaudithook(crash)
"""


def add_models(project, *names):
    for seed, name in enumerate(names):
        (project / f"{name}.onnx").write_bytes(model_bytes(seed))
        project.manifest(name, model=f"{name}.onnx")


def steps_of_each_job(project, width):
    with chdir(project.folder), Build(BuildRequest(until="stats")) as build:
        return sorted((job.stage, len(job.steps)) for job in build.hand_over(width).jobs.values())


def test_steps_are_divided_among_the_cores_and_a_script_runs_alone(empty):
    add_models(empty, *"abcde")
    empty.scripted("own", "")
    assert steps_of_each_job(empty, 2) == [(stage, count) for stage in ("import", "stats") for count in (1, 2, 3)]
    assert {count for _, count in steps_of_each_job(empty, None)} == {1}


@pytest.mark.slow
def test_a_step_that_fails_or_crashes_in_a_shared_job_fails_alone(empty, first_build, tmp_path):
    add_models(empty, "a", "broken", "crashing", "d")
    (empty / "broken.onnx").write_bytes(b"no model")
    (tmp_path / "sitecustomize.py").write_text(CRASH)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    empty.build("--cores", 1, status=1, env={"PYTHONPATH": path})

    statuses = {each["model"]: each["status"] for each in empty.report["packages"]}
    assert statuses == {"a": "built", "broken": "failed", "crashing": "failed", "d": "built"}
    assert "is not an ONNX model" in empty.steps("failed", model="broken")["import"]
    assert "was killed" in (killed := empty.steps("failed", model="crashing")["import"]) and "last words" in killed
    assert empty.steps("skipped", model="crashing")["eval"] == "the import stage failed"
    assert empty.read("build/a/aries-rb/model.mxq") == first_build.read(), "as from a job of its own"

    (empty / "broken.yaml").unlink()
    empty.build("--cores", 1)
    assert {step["model"] for step in empty.report["steps"] if step["status"] == "built"} == {"crashing"}
