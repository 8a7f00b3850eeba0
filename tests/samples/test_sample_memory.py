"""Calibration streams: 512 samples take the memory of 16, however they are stored."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from sample_reading import one_conv

SHAPE = (1, 3, 128, 128)
MEASURE = """
import re
from pathlib import Path
from npumake import api
from npumake.config.data import Data
from npumake.config.settings import Settings

graph = api.import_model(Path("model.onnx"), {}, None, 1)
for source, count in (("few", 16), ("many", 512), ("stack.npy", 512), ("stack.npz", 512)):
    assert api.calibrate(graph, Settings(), Data((Path(source),)), False, 2).samples == count
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak from /proc")
def test_peak_memory_does_not_grow_with_the_samples(tmp_path, monkeypatch):
    onnx.save(one_conv(SHAPE), tmp_path / "model.onnx")
    stack = np.random.default_rng(0).random((512, *SHAPE), np.float32)
    for folder, count in (("few", 16), ("many", 512), ("scratch", 0)):
        (tmp_path / folder).mkdir()
        for number in range(count):
            np.save(tmp_path / folder / f"{number}.npy", stack[number])
    np.save(tmp_path / "stack.npy", stack)
    np.savez(tmp_path / "stack.npz", image=stack)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    printed = subprocess.check_output([sys.executable, "-c", MEASURE], cwd=tmp_path, text=True)
    few, *many = (1024 * int(peak) for peak in printed.split())
    assert len(many) == 3
    assert max(many) - few < stack.nbytes / 5
    assert not list((tmp_path / "scratch").glob("npumake-*"))
