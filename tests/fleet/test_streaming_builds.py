"""A manifest whose model has state."""

import json

import numpy as np
import onnx
import pytest
from projects import EVERY_STAGE, Project

from streaming import leaky_integrator, save_sequences


@pytest.mark.slow
def test_a_build_holds_out_whole_sequences_hands_real_states_to_the_vendor_and_keys_the_pair(tmp_path):
    project, told = Project(tmp_path), tmp_path / "told"
    onnx.save(leaky_integrator(), project / "net.onnx")
    save_sequences(project / "calib", steps=20)
    vendor = {"command": ["sh", "-c", 'cp -r . "$0" && echo >vendor.mxq', str(told)], "version": "1"}
    project.manifest(inputs={"state": {"from": "next_state"}}, vendor=vendor)
    project.build("--cores", 1)
    evaluated = json.loads(project.read("build/net/aries-rb/eval.json"))
    assert [each["name"][1:] for each in evaluated["worst_samples"]] == [".npz"]
    assert evaluated["min_sqnr_db"] > 30
    handed = json.loads((told / "calib.json").read_text())
    column = handed["info"]["input names"].index("state")
    assert max(np.load(told / row[column]).max() for row in handed["calib paths"]) > 0.5
    assert not project.stale()
    project.manifest(inputs={"state": {"from": "y"}})
    assert project.stale().keys() == EVERY_STAGE
