"""Models that come from a script, or from the hub."""

import pytest
from projects import model_bytes

from commands import npumake


@pytest.mark.slow
def test_a_script_gets_its_arguments_and_its_failures_are_shown(built, first_build):
    built.scripted("net", "pathlib.Path('given').write_text(repr(sys.argv[3:]))")
    model = {"script": "net.py", "inputs": ["whole.onnx"], "args": ["--name", "a b; $(c)", 3]}
    built.manifest(model=model)
    built.scripted("crash", "sys.exit('no weights here')")
    built.scripted("lazy", "sys.exit()")

    built.build("--until", "import", status=1)
    assert (built / "given").read_text() == repr(["--name", "a b; $(c)", "3"])
    assert built.read("build/net/graph.onnx") == first_build.read("build/net/graph.onnx")
    assert "crash.py: ended with status 1\n  | no weights here" in built.printed
    assert "lazy.py: wrote no model" in built.printed

    (built / "crash.yaml").unlink()
    (built / "lazy.yaml").unlink()
    assert built.stale("import") == {}
    (built / "whole.onnx").write_bytes(model_bytes(seed=1))
    (built / "net.py").write_text("# Another script.")
    built.manifest(model=model | {"args": []})
    reasons = built.stale("import")["import"].split("; ")
    assert reasons[:2] == ["script changed", "script input 1 changed"] and "model.args changed" in reasons[2]


@pytest.mark.slow
def test_a_hub_model_is_fetched_with_its_sidecar_and_followed(built, first_build, hub):
    hub.files = {"main/model.onnx": built.read("net.onnx"), "main/net.weights": built.read("net.weights")}
    built.manifest(model="hf://org/net")
    assert built.build() == {}, "these are the bytes that were built from local files"
    assert built.read() == first_build.read()

    hub.files["main/net.weights"] = bytes(len(built.read("net.weights")))
    assert "net import: sidecar net.weights changed" in npumake("build", "--dry-run", cwd=built.folder)

    hub.files = {}
    offline = npumake("build", "--dry-run", cwd=built.folder, env={"HF_HUB_OFFLINE": "1"})
    assert "net import: sidecar net.weights changed" in offline


def test_a_revision_and_a_file_are_honoured_and_what_is_missing_fails_alone(built, hub):
    hub.files = {"v2/sub/a.onnx": built.read("net.onnx"), "v2/sub/net.weights": built.read("net.weights")}
    built.manifest(model="hf://org/net@v2/sub/a.onnx")
    built.manifest("no_file", model="hf://org/net")
    built.manifest("no_repository", model="hf://org/other")
    printed = npumake("build", cwd=built.folder, status=1)
    assert "eval" in built.steps("cached", model="net")
    assert "no_file import: hf://org/net: has no file onnx/model.onnx or model.onnx" in printed
    assert "no_repository import: hf://org/other: cannot be fetched" in printed
