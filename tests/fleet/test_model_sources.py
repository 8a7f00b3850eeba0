"""Models that come from a script, or from the hub."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from projects import model_bytes

from commands import npumake
from npumake.errors import ConfigError
from npumake.hub import HubFile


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


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files`, by the part of the address after /org/net/resolve/."""

    def do_HEAD(self):
        data = self.server.files.get(self.path.removeprefix("/org/net/resolve/"))
        self.send_response(404 if data is None else 200)
        if data is None:
            self.send_header("X-Error-Code", "EntryNotFound" if self.path.startswith("/org/net/") else "RepoNotFound")
        revision = self.path.split("/")[4:5]
        self.send_header("X-Repo-Commit", hashlib.sha1(repr((revision, self.server.files)).encode()).hexdigest())
        self.send_header("ETag", f'"{hashlib.sha256(data or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(data or b"")))
        self.end_headers()
        return data or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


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


def test_references_are_parsed():
    assert HubFile.parse("hf://a/b.c@refs%2Fpr%2F1/d/e.onnx") == HubFile("a/b.c", "refs/pr/1", "d/e.onnx")
    assert HubFile.parse("hf://a/b/") == HubFile("a/b", None, None)
    with pytest.raises(ConfigError, match="hf://owner/repo"):
        HubFile.parse("hf://resnet")
