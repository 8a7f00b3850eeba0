"""Version 1 of the lock file, the baseline and a run, from one fleet: a model "net", and a manifest "wrong"."""

import json
from pathlib import Path

from fake_fleets import LIMITS
from npumake.fleet.keys.ingredients import IngredientKind
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.results.last_build import last_report
from npumake.fleet.results.lock import Lock
from npumake.regression.baseline import read_baseline
from npumake.regression.findings import Tolerances
from npumake.regression.history import recent_runs
from npumake.regression.verdicts import judge

V1 = Path(__file__).with_name("v1")
NET = "net", "aries-rb"


def test_a_version_1_lock_file_is_read():
    lock = Lock.read(V1 / "npumake.lock")
    assert (lock.manifests, lock.pins) == ({"net": "net.yaml"}, {"net": {}})
    assert (lock.versions["npumake"], lock.versions["onnx"]) == ({"0.1.0"}, {"1.24.0"})
    assert (IngredientKind.CALIBRATION_SAMPLE, "003.npy") in lock.provenance["net", None, "stats"].ingredients
    package = lock.provenance[*NET, "mxq"]
    assert package.ingredients[IngredientKind.SETTING, "compile.quantization.weight_bits"] == "8"
    assert len(package.files["model.mxq"]) == 64


def test_a_version_1_baseline_is_read_and_can_be_compared():
    baseline = read_baseline(V1 / "baseline.json")
    net = baseline.results[NET]
    assert (net.tags, net.gates, net.metric) == (["vision"], {"max_latency_ms": 1}, "top1")
    assert net.values.keys() == LIMITS.keys() - {"latency"}  # Its latency was the NPU's alone.
    assert net.boundary == ['input "image" [1, 3, 16, 16]', 'output "logits" [1, 10]']
    assert baseline.steps(NET)["mxq"] == Lock.read(V1 / "npumake.lock").provenance[*NET, "mxq"]
    verdicts = judge(baseline, baseline, Selection(), Tolerances(LIMITS, 2))
    assert {each.name: each.outcome for each in verdicts} == {"wrong": "failing", "net/aries-rb": "same"}


def test_the_latency_in_a_report_of_the_first_release_is_the_npus(tmp_path, monkeypatch):
    package = {"model": "net", "target": "aries-rb", "status": "built", "figures": {"latency_ms": 2.0}}
    report = {
        "version": 1,
        "exit_status": 0,
        "id": "1",
        "time": "",
        "until": "eval",
        "steps": [],
        "packages": [package],
    }
    (tmp_path / "build").mkdir()
    (tmp_path / "build/report.json").write_text(json.dumps(report))
    monkeypatch.chdir(tmp_path)
    assert last_report().packages[0].figures == {"latency_ms": None, "npu_latency_ms": 2.0}


def test_a_version_1_run_is_read():
    (run,), baseline = recent_runs(V1), read_baseline(V1 / "baseline.json")
    assert (run.id, run.time, run.failed) == (baseline.id, baseline.time, {("wrong", None)})
    assert run.values[NET] == baseline.results[NET].values
