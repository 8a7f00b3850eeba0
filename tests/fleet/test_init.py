"""`npumake init`, and finding the manifests in a folder."""

import re
import shlex
from pathlib import Path

import pytest

from commands import npumake
from npumake.config.document import read_document
from npumake.errors import ConfigError, NpumakeWarning
from npumake.fleet.manifest.discover import find_manifests
from npumake.fleet.manifest.reader import read_manifest
from npumake.fleet.manifest.starter import write_starter
from npumake.hub import HubFile


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_command_that_init_prints_builds_the_model(built, first_build):
    (built / "net.yaml").unlink()
    (built / "net.onnx").rename(built / "it's #1: $x.onnx")
    command = shlex.split(npumake("init", cwd=built.folder).split("then run:")[1])
    assert command == ["npumake", "build", "it's #1: $x.yaml"]
    built.build(*command[2:])
    assert built.read("build/it's #1: $x/aries-rb/model.mxq") == first_build.read()


def test_the_starter_says_what_is_missing_and_its_examples_are_valid(here):
    file, missing = write_starter(None, None, None)
    assert missing == ["the model at model.onnx", "calibration samples in calib"]
    file.write_text(re.sub(r"^# (?=[a-z ])", "", file.read_text(), flags=re.MULTILINE))
    manifest = read_manifest(file)
    assert manifest.gates and manifest.source.inputs and manifest.settings.preprocessing


def test_paths_are_written_as_seen_from_the_manifest(here):
    file, _ = write_starter("configs/models/", "models/a.onnx", Path("data"))
    manifest = read_manifest(file)
    assert file == Path("configs/models/a.yaml")
    assert (manifest.source.model, manifest.calibration.sources) == (Path("models/a.onnx"), (Path("data"),))


def test_a_hub_model_names_the_manifest(here):
    file, _ = write_starter("hf://org/net.v1", None, None)
    assert file == Path("net.v1.yaml") and read_manifest(file).source.model == HubFile("org/net.v1", None, None)


def test_init_overwrites_nothing(here):
    (here / "model.yaml").write_text("mine")
    assert "exists already" in npumake("init", cwd=here, status=2)
    assert (here / "model.yaml").read_text() == "mine"


def test_files_beside_the_manifests_are_not_models(here):
    (here / "a.yaml").write_text("extends: defaults.yaml\nmodel: a.onnx\npreset: fast.yaml")
    (here / "b.YML").write_text("model: b.onnx\ntargets: [chip.yaml]")
    (here / "defaults.yaml").write_text("targets: [aries-rb]")
    (here / "fast.yaml").write_text("cpu_offload: false")
    (here / "chip.yaml").write_text("cores: 1")
    (here / "compose.yaml").write_text("services: {}")
    with pytest.warns(NpumakeWarning, match="compose.yaml: is passed over"):
        assert find_manifests([Path(), Path("a.yaml")], read_document) == [Path("a.yaml"), Path("b.YML")]


def test_two_models_cannot_share_a_name(here):
    for folder in ("x", "y"):
        write_starter(f"{folder}/net.yaml", None, None)
    with pytest.raises(ConfigError, match=r'x/net.yaml, y/net.yaml: .* "net" is taken'):
        find_manifests([Path("x"), Path("y")], read_document)
