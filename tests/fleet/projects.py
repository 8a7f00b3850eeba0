"""A user's project folder, and what a build did in it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir, contextmanager

import onnx
import yaml

from commands import npumake
from nets import small_cnn
from npumake.fleet.build import Build
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.plan import BuildRequest

MANIFEST = {"model": "net.onnx", "targets": ["aries-rb"], "calibration": {"data": "calib"}}
EVERY_STAGE = {"import", "stats", "mblt", "partition", "mxq", "eval"}
PACKAGE = "build/net/aries-rb/model.mxq"


RECORD_CALLS = """
import atexit, json, pathlib, sys, threading, traceback

called = set()

def note(frame, *_):
    if (name := frame.f_globals.get("__name__", "")).startswith("npumake.") and name not in called:
        if all(each.f_code.co_name != "_call_with_frames_removed" for each, _ in traceback.walk_stack(frame)):
            called.add(name)

def record():
    stage = sys.modules["__main__"].JobOrder.read(pathlib.Path(sys.argv[1])).steps[0].stage
    if "npumake.graph.model" in sys.modules:
        pathlib.Path(__file__).with_name(f"{stage}.json").write_text(json.dumps([*called]))

if "npumake.fleet.execute.job" in sys.orig_argv:
    sys.settrace(note)
    threading.settrace(note)
    atexit.register(record)
"""


def recording_calls(folder):
    """The environment in which each step that has a fresh process lists the modules that it ran, in STAGE.json."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(RECORD_CALLS)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def save_with_sidecar(model, file):
    onnx.save(model, file, save_as_external_data=True, location=f"{file.stem}.weights", size_threshold=512)


def model_bytes(seed=0):
    return small_cnn(seed).SerializeToString()


def wait_for(condition):
    """The limit only keeps a broken test from hanging."""
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


class Project:
    def __init__(self, folder):
        self.folder, self.printed = folder, ""

    def __truediv__(self, name):
        return self.folder / name

    def manifest(self, name="net", **keys):
        (self / f"{name}.yaml").write_text(yaml.safe_dump(MANIFEST | keys))

    def scripted(self, name, code, **keys):
        """A model whose script runs `code`, and then gives the model in whole.onnx."""
        (self / "whole.onnx").write_bytes(model_bytes())
        head = "import pathlib, shutil, sys, time\n"
        (self / f"{name}.py").write_text(f"{head}{code}\nshutil.copyfile(sys.argv[2], sys.argv[1])\n")
        self.manifest(name, model={"script": f"{name}.py", "inputs": ["whole.onnx"]}, **keys)

    def build(self, *arguments, **options):
        """Runs `npumake build`. Gives the stages that it built, with their reasons."""
        self.printed = npumake("build", *arguments, cwd=self.folder, **options)
        return self.steps("built")

    @contextmanager
    def building(self, *arguments, **options):
        command = [sys.executable, "-m", "npumake", "build", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=self.folder, **pipes, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, **options):
        return npumake(*arguments, cwd=self.folder, **options)

    def plan(self, **selected):
        with chdir(self.folder):
            return Build(BuildRequest(selection=Selection(**selected))).plan

    def stale(self, until="eval"):
        """The stages that a build would run now, with their reasons. Planning alone needs no new process."""
        with chdir(self.folder):
            steps = [step for package in Build(BuildRequest(until=until)).preview() for step in package.steps]
        assert not [step for step in steps if step.action == "fail"]
        return {step.stage: step.reason for step in steps}

    @property
    def report(self):
        return json.loads((self / "build/report.json").read_text())

    def steps(self, status, **where):
        wanted = where | {"status": status}
        return {step["stage"]: step["reason"] for step in self.report["steps"] if wanted.items() <= step.items()}

    def has(self, name):
        """Also true of a link that leads nowhere."""
        return os.path.lexists(self / name)

    def published(self):
        """The bytes of every file in the models' folders."""
        files = (self / "build").glob("*/**/*")
        return {str(file.relative_to(self.folder)): file.read_bytes() for file in files if not file.is_dir()}

    def entries(self, store=".npumake"):
        """The stages' results."""
        found = (self / store).glob("*/[!.]*/")
        return {f"{entry.parent.name}/{entry.name}" for entry in found if entry.parent.name != "shards"}

    def clone(self, name):
        """The sources alone, as on another machine."""
        ignored = shutil.ignore_patterns("build", ".npumake", ".snakemake")
        return Project(shutil.copytree(self.folder, self.folder.with_name(name), ignore=ignored))

    def read(self, name=PACKAGE):
        return (self / name).read_bytes()
