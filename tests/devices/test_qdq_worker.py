"""A vendor's process that crashes or hangs, and a Rockchip environment that is missing."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nets import Net
from npumake.config.target import DeviceTarget
from npumake.errors import NpumakeError
from npumake.graph.model import Graph
from npumake.toolchains.qdq.worker import VendorScript, Worker
from npumake.toolchains.rknn import installation

SCRIPT = """
import os, time

def run(inputs):
    print("its last words")
    {1: lambda: os.kill(os.getpid(), 9), 2: lambda: time.sleep(600)}.get(inputs[0].item(), lambda: None)()
    return [-inputs[0]]

def start():
    return run
"""


@pytest.mark.parametrize(("value", "message", "timeout_s"), [(1, "crashed", 120), (2, "did not finish in 4 s", 4)])
def test_a_fault_is_an_error_with_the_log_and_the_next_call_starts_afresh(tmp_path, value, message, timeout_s):
    (tmp_path / "tool.py").write_text(SCRIPT)
    net, target = Net(), DeviceTarget(name="chip", timeout_s=timeout_s)
    model = Graph(net.model(net.Neg(net.input("x", [1]), out="y")), {})
    worker = Worker(VendorScript("the tool", Path(sys.executable), tmp_path / "tool.py", target, {}, {}), model)
    with pytest.raises(NpumakeError, match=f"chip: the tool {message}.*\n.*its last words"):
        worker.run({"x": np.float32([value])})
    assert worker.run({"x": np.float32([5])}) == {"y": -5}


@pytest.mark.parametrize(
    ("python", "message"), [("", "is not set"), ("/nowhere/python", "not a program"), (sys.executable, "has no rknn")]
)
def test_a_missing_rockchip_toolkit_says_how_to_install_it(monkeypatch, python, message):
    monkeypatch.setenv(installation.VARIABLE, python)
    with pytest.raises(NpumakeError, match=f"{message}.*\n.*python -m npumake.toolchains.rknn"):
        installation.versions()


def test_rockchips_environment_is_not_made_over_other_files(tmp_path):
    (tmp_path / "notes.txt").touch()
    done = subprocess.run([sys.executable, "-m", "npumake.toolchains.rknn", tmp_path], capture_output=True, text=True)
    assert done.returncode == 2 and "name a new folder" in done.stderr and len(list(tmp_path.iterdir())) == 1
