import hashlib
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from filelock import FileLock
from projects import Project, recording_calls, save_with_sidecar

from nets import small_cnn, write_samples


@pytest.fixture(scope="session")
def first_build(tmp_path_factory):
    """One model, built once for all of pytest's workers. Beside it, `calls/` has the modules each stage ran."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "first_build"
    project = Project(root / "project")
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            write_samples(project / "calib")
            save_with_sidecar(small_cnn(), project / "net.onnx")
            project.manifest()
            env = recording_calls(root / "calls") | {"NPUMAKE_STORE": "", "PYTHONHASHSEED": "1"}
            tuned = Project(shutil.copytree(project.folder, root / "tuned"))
            vendor = {"command": ["sh", "-c", "echo >vendor.mxq"], "version": "1"}
            tuned.manifest(
                export="qdq", vendor=vendor, compile={"quantization": {"effort": "high", "budget": {"min_sqnr_db": 0}}}
            )
            tuned.build("--until", "mxq", "--executor", "local", env=env)  # Which alone runs the check.
            for each in (tuned, project):
                each.build("--cores", 2, "--executor", "local", env=env)  # Which gives each step a fresh process.
    assert project.report["exit_status"] == 0
    return project


@pytest.fixture
def built(first_build, tmp_path):
    """A copy of the built project, to change."""
    ignored = shutil.ignore_patterns("claims")  # They are the original's, which would hold on to its entries.
    return Project(shutil.copytree(first_build.folder, tmp_path / "project", symlinks=True, ignore=ignored))


@pytest.fixture
def empty(tmp_path):
    """A project with samples alone."""
    write_samples(tmp_path / "empty/calib")
    return Project(tmp_path / "empty")


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files`, by the part of the address after /org/net/resolve/."""

    def do_HEAD(self):
        data = self.server.files.get(self.path.removeprefix("/org/net/resolve/"))
        self.send_response(404 if data is None else 200)
        if data is None:
            self.send_header("X-Error-Code", "EntryNotFound" if self.path.startswith("/org/net/") else "RepoNotFound")
        revision = "".join(self.path.split("/")[4:5])
        commit = (
            revision if len(revision) == 40 else hashlib.sha1(repr((revision, self.server.files)).encode()).hexdigest()
        )
        self.send_header("X-Repo-Commit", commit)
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
