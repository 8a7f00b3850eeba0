"""Manifests, presets and targets as people write them: the clean file's result, or a message with the cause."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from commands import npumake
from npumake.config.document import read_document
from npumake.config.resources import ROOT, SCHEMAS, built_in
from npumake.config.settings import Settings, preset_and_config, read_settings
from npumake.config.target import read_target
from npumake.errors import ConfigError
from npumake.fleet.manifest.reader import read_manifest

HEAD = "model: net.onnx\ntargets: [aries-rb]\n"
CLEAN = HEAD + "calibration:\n  data: data/calib\n  samples: 10\ngates: {max_latency_ms: 0.001}\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    file = Path(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode() if isinstance(text, str) else text)
    return file


def refusal(text):
    with pytest.raises(ConfigError) as caught:
        read_manifest(write("m.yaml", text))
    return str(caught.value)


@pytest.mark.parametrize(
    ("rest", "start", "remedy"),
    [
        ("calibraton: {data: x}", "m.yaml:3: calibraton: unknown key", 'did you mean "calibration"?'),
        ("Gates: {}", "m.yaml:3: Gates: unknown key", 'did you mean "gates"?'),
        ("compile:\n  quantization:\n    rnage: mse", "m.yaml:5: compile.quantization.rnage: unknown", '"range"?'),
        ("compile:\n  quantization: {range: min-max}", "m.yaml:4: compile.quantization.range:", '"minmax"?'),
        (
            "compile:\n  preprocessing:\n    - {op: resize, size: 8}\n    - {op: normalize, maen: 1}",
            "m.yaml:6: compile.preprocessing[1].maen: unknown key",
            'did you mean "mean"?',
        ),
        ("preset: detecton", 'm.yaml:3: preset: unknown preset "detecton"', 'did you mean "detection"?'),
        ("model: other.onnx", 'm.yaml:3: the key "model" is repeated (first on line 1)', "keep one"),
        ("gates: {min_sqnr_db: 1, min_sqnr_db: 2}", 'm.yaml:3: the key "min_sqnr_db" is repeated', "keep one"),
        ("calibration: {samples: 3}", 'm.yaml:3: calibration: the key "data" is missing', "add it"),
        ("calibration: {data: x, samples: '3'}", "m.yaml:3: calibration.samples:", "with no quotes"),
        ("calibration: {data: x, samples: 3.0}", "m.yaml:3: calibration.samples:", "with no point"),
        ("gates: {min_npu_share: 95}", "m.yaml:3: gates.min_npu_share: 95 must be at most 1", "as in 0.95"),
        (
            "compile: {preprocessing: [{op: normalize, divide: .nan}]}",
            "m.yaml:3: compile.preprocessing[0].divide: found NaN",
            "write a number",
        ),
        (
            "compile: {preprocessing: [{op: resize, height: 8.0, width: 8}]}",
            "m.yaml:3: compile.preprocessing[0].height: found 8.0",
            "whole number",
        ),
        ("gates: {min_sqnr_db: .nan}", "m.yaml:3: gates.min_sqnr_db: found NaN", "write a number"),
        ("gates: {max_accuracy_drop: 1}", "m.yaml:3: gates.max_accuracy_drop: there is no accuracy", "labels"),
        ("gates:", "m.yaml:3: gates: found nothing", "write a mapping"),
        ("gates:\n\tmin_sqnr_db: 3", "m.yaml:4: is not valid YAML", "line 4 is indented with a tab"),
        ('calibration: {data: "d\\calib"}', "m.yaml:3: is not valid YAML", "write / in paths"),
        ('calibration: {data: "d\\train"}', "m.yaml:3: calibration.data:", "write / in paths"),
        ("preset:\u00a0detection\ngates: {}", "m.yaml:4: is not valid YAML", "line 3 has a no-break space"),
        ("preset: !!python/name:os.system", "m.yaml:3: is not valid YAML", "python/name"),
        ("extends: m.yaml", "m.yaml:3: extends: m.yaml leads back", "break the circle"),
        ("extends: gone.yaml", "m.yaml:3: extends: gone.yaml does not exist", "path from this file"),
    ],
)
def test_a_slip_gets_its_file_line_key_and_remedy(rest, start, remedy):
    message = refusal(HEAD + rest)
    assert message.startswith(start) and remedy in message


def test_every_problem_is_listed_in_order():
    lines = refusal("modle: a.onnx\ntargets: aries-rb\npresett: x").splitlines()
    assert sorted(lines[:4:2]) == ["m.yaml:1: modle: unknown key", 'm.yaml:1: the key "model" is missing']
    assert lines[4::2] == ['m.yaml:2: targets: found "aries-rb"', "m.yaml:3: presett: unknown key"]


def test_every_unknown_target_is_named():
    message = refusal("model: a.onnx\ntargets:\n  - aries_rb\n  - regulus-rb\n  - tpu")
    assert 'm.yaml:3: targets[0]: unknown target "aries_rb"\n  did you mean "aries-rb"?' in message
    assert 'm.yaml:5: targets[2]: unknown target "tpu"\n  choose from: aries-rb, cpu-int8, ethos-u55-128' in message


def test_a_slip_is_placed_in_the_file_that_holds_it():
    write("base.yaml", "\ngates: {min_snr_db: 3}")
    assert refusal(HEAD + "extends: base.yaml").startswith("base.yaml:2: gates.min_snr_db: unknown key")
    write("mine.yaml", "\n\ncpu_ofload: true")
    assert refusal(HEAD + "preset: mine.yaml") == 'mine.yaml:3: cpu_ofload: unknown key\n  did you mean "cpu_offload"?'
    lines = built_in("target")["aries-rb"].read_text().splitlines()
    write("chip.yaml", "\n".join([*lines, "sram_byte: 5"]))
    assert refusal("model: a.onnx\ntargets: [chip.yaml]") == (
        f'chip.yaml:{len(lines) + 1}: sram_byte: unknown key\n  did you mean "sram_bytes"?'
    )


def test_a_wrong_compile_config_gives_status_2():
    write("c.json", '{\n"quantization": {"rang": "mse"}\n}')
    options = ("--model", "a.onnx", "--calib-data-path", ".", "--target-device", "aries-rb", "--output", "a.mxq")
    printed = npumake("compile", *options, "--compile-config", "c.json", status=2)
    assert printed == 'error: c.json:2: quantization.rang: unknown key\n  did you mean "range"?\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n",
        CLEAN.replace(": ", ":\t").replace("\n", "\t\n"),
        CLEAN.replace("0.001", "1e-3").replace(" 10", " 010"),
        CLEAN.replace("data/calib", ".\\data\\calib"),
        CLEAN.replace("  samples: 10", "  <<: {samples: 10, data: other}"),
    ],
    ids=["crlf", "bom", "utf-16", "markers", "tabs", "numbers", "backslashes", "merge"],
)
def test_other_spellings_give_the_clean_result(text):
    clean = read_manifest(write("m.yaml", CLEAN))
    assert clean.calibration.limit == 10 and clean.gates == {"max_latency_ms": 0.001}
    assert read_manifest(write("m.yaml", text)) == clean


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "is empty"),
        ("model: é".encode("latin-1"), "is not UTF-8"),
        ("#" * 2**21, "limit of 1 MiB"),
        ("a: " + "[" * 5000 + "]" * 5000, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)), "100,000"),
    ],
    ids=["empty", "latin-1", "large", "deep", "circular", "aliases"],
)
def test_unreadable_files_are_refused_by_name(text, cause):
    with pytest.raises(ConfigError, match=f"(?s)^m.yaml.*{cause}"):
        read_document(write("m.yaml", text))


def test_extends_merges_mappings_and_keeps_each_files_paths():
    write("base.yaml", "targets: [aries-rb]\ncalibration: {data: calib, samples: 5}\npreset: yolo_640")
    own = "model: a.onnx\ntargets: [regulus-ra]\ncalibration: {samples: 9}\ncompile: {quantization: {range: minmax}}"
    manifest = read_manifest(write("models/a.yaml", f"extends: ../base.yaml\n{own}"))
    assert manifest.source.model == Path("models/a.onnx")
    assert (manifest.calibration.sources, manifest.calibration.limit) == ((Path("calib"),), 9)
    assert [target.name for target in manifest.targets] == ["regulus-ra"]
    assert manifest.settings.quantization.range == "minmax"
    assert (
        manifest.settings.preprocessing == Settings.from_data(preset_and_config("yolo_640", None)).preprocessing != []
    )


def test_all_that_is_shipped_is_valid():
    targets = [read_target(file) for file in built_in("target").values()]
    assert len({replace(target, name="") for target in targets}) == len(targets) >= 3
    assert len([Settings.from_data(read_settings(file)) for file in built_in("preset").values()]) >= 5
    assert {read_manifest(file).name for file in ROOT.glob("configs/models/*.yaml")} >= {"digits", "resnet18"}


@pytest.mark.parametrize("schema", ["manifest", "compile", "target"])
def test_the_manual_names_every_key_preset_and_target(schema):
    page = "".join((ROOT / f"docs/reference/{name}.md").read_text() for name in ("manifests", "targets"))
    keys = json.loads((SCHEMAS / f"{schema}.schema.json").read_text())["properties"]
    inner = [name for key, value in keys.items() if key != "quantization" for name in value.get("properties", {})]
    names = [*keys, *inner, *built_in("preset"), *built_in("target")]
    assert [name for name in names if not re.search(rf"[`. ]{name}[`.:]", page)] == []
