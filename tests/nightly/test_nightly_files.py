"""Baselines and runs as files."""

import json
from random import Random

import pytest

from fake_fleets import HOSTILE, LIMITS, Fleet
from npumake.errors import ConfigError, NpumakeWarning
from npumake.fleet.manifest.selection import Selection
from npumake.regression.baseline import read_baseline, write_baseline
from npumake.regression.findings import Tolerances
from npumake.regression.history import RUNS_SHOWN, add_run, recent_runs
from npumake.regression.verdicts import judge
from npumake.report.regression.junit import render_junit
from npumake.report.regression.markdown import render_markdown
from npumake.report.regression.records import Comparison


@pytest.fixture
def file(tmp_path):
    write_baseline(tmp_path / "B.json", Fleet().snapshot)
    return tmp_path / "B.json"


def test_a_baseline_gives_back_its_build_but_for_error_texts(tmp_path):
    build = Fleet(HOSTILE).fail("mxq", HOSTILE[0], error="/home/someone/net.onnx: broke").snapshot
    write_baseline(tmp_path / "B.json", build)
    read = read_baseline(tmp_path / "B.json")
    assert read == Fleet(HOSTILE).fail("mxq", HOSTILE[0], error=None).snapshot
    assert "someone" not in (tmp_path / "B.json").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_survives_windows(file, encoding):
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert read_baseline(file) == Fleet().snapshot


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda text: "", "is not valid JSON"),
        (lambda text: text[:300], r"B.json:\d+: is not valid JSON"),
        (lambda text: '{"version": 1, "steps": []}', "is not a baseline"),
        (lambda text: "[" * 100_000, "is not a baseline"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "of version 3.*\n  upgrade"),
        (lambda text: text.replace("90.0", '"90,0"'), 'accuracy is "90,0", which is not a number'),
        (lambda text: text.replace("90.0", "NaN"), "accuracy is NaN"),
        (lambda text: text.replace('"traces"', '"trace"'), "lacks 'traces'"),
        (lambda text: text.replace('  "id"', '<<<<<<< HEAD\n  "id"'), "B.json:4: holds an unresolved merge conflict"),
        (lambda text: "version https://git-lfs.github.com/spec/v1", "LFS pointer"),
    ],
)
def test_a_wrong_baseline_is_refused_by_name(file, spoil, said):
    file.write_text(spoil(file.read_text()))
    with pytest.raises(ConfigError, match=said):
        read_baseline(file)


def test_any_value_spoiled_is_refused_or_harmless(file):
    text, random, now = file.read_text(), Random(0), Fleet().change(differ=["mxq"], values={"size": 1e6}).snapshot
    refused = 0
    for _ in range(300):
        document = node = json.loads(text)
        while True:
            key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list)) or random.random() < 0.15:
                break
            node = node[key]
        node[key] = random.choice([None, "", "x", 0, -1, 1e308, [], [1], {}, {"a": {}}])
        file.write_text(json.dumps(document))
        try:
            baseline = read_baseline(file)
            verdicts = judge(baseline, now, Selection(), Tolerances(LIMITS, 2))
        except ConfigError:
            refused += 1
            continue
        comparison = Comparison(verdicts, now.time, "B.json", baseline.time, LIMITS)
        assert render_junit(comparison) and render_markdown(comparison)
    assert 100 < refused < 300


def test_recording_warns_of_what_it_stops_watching_and_spares_other_files(file, tmp_path):
    with pytest.warns(NpumakeWarning, match="lacks net/aries-rb"):
        write_baseline(file, Fleet(["other"]).snapshot)
    (tmp_path / "net.yaml").write_text("model: net.onnx")
    with pytest.raises(ConfigError, match="is not a baseline"):
        write_baseline(tmp_path / "net.yaml", Fleet().snapshot)
    assert (tmp_path / "net.yaml").read_text() == "model: net.onnx"


def test_the_history_takes_each_build_once_and_gives_the_latest_in_order(tmp_path):
    days = Random(0).sample(range(RUNS_SHOWN + 5), RUNS_SHOWN + 5)
    assert all(add_run(tmp_path, Fleet(day=day).snapshot) for day in days)
    assert not add_run(tmp_path, Fleet(day=3).snapshot)
    assert [run.id for run in recent_runs(tmp_path)] == [f"build-{day + 5}" for day in range(RUNS_SHOWN)]
    max(tmp_path.iterdir()).write_text("{")
    with pytest.warns(NpumakeWarning, match="left out of the trends"):
        assert len(recent_runs(tmp_path)) == RUNS_SHOWN - 1
