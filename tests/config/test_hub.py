"""Which files of a hub repository are taken, also when the hub fails or is not asked."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.utils import _http

from npumake.errors import ConfigError, NpumakeError
from npumake.frontends.source.locate import locate
from npumake.frontends.source.model_files import model_files
from npumake.hub import HubFile

TORCH = {"config.json": "{}", "model.safetensors": "safe", "pytorch_model.bin": "pickled"}


class Repository(BaseHTTPRequestHandler):
    """Serves `server.files` under every name and revision, and answers 503 for addresses that hold `server.down`."""

    def do_HEAD(self):
        files, headers, body = self.server.files, {}, b""
        self.server.asked.append(self.path)
        if self.server.down and self.server.down in self.path:
            status = 503
        elif self.path.startswith("/api/"):
            listed = [{"type": "file", "path": name, "size": len(text), "oid": "0"} for name, text in files.items()]
            status, body = 200, json.dumps(listed).encode()
        else:
            name = unquote(self.path.partition("/resolve/")[2].partition("/")[2])
            status, body = (200, files[name].encode()) if name in files else (404, b"")
            headers = {"ETag": hashlib.sha256(body).hexdigest()} if name in files else {"X-Error-Code": "EntryNotFound"}
            headers["X-Repo-Commit"] = hashlib.sha1(repr(files).encode()).hexdigest()
            headers = {} if status == 404 and self.server.is_mirror else headers
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as server:
        server.files, server.down, server.asked, server.is_mirror = dict(TORCH), None, [], False
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        values = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (values | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(_http.time, "sleep", lambda _: None)  # The client waits between its attempts.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def taken(reference="hf://org/net", backend=None):
    """The names of the files that the import's key holds."""
    source = locate(HubFile.parse(reference), backend, {}, {}, lambda _: [])
    folder = source.path if source.path.is_dir() else source.path.parent
    return sorted(str(file.relative_to(folder)) for file in model_files(source, lambda _: []).values())


@pytest.mark.parametrize("down", ["/onnx/model.onnx", "main/model.onnx", "/config.json", "/tree/", ".safetensors"])
def test_a_failure_never_leads_to_another_file(hub, down):
    hub.files |= {"saved_model.pb": "tf"} | ({"model.onnx": "second"} if down.endswith(".onnx") else {})
    hf_hub_download("org/net", "pytorch_model.bin")
    hub.down = down
    with pytest.raises(NpumakeError, match=r"hf://org/net.*: cannot be fetched"):
        taken()


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize("names", [["config.json", "pytorch_model.bin"], ["model.onnx"]])
def test_what_the_cache_records_as_absent_stays_absent_without_the_hub(hub, monkeypatch, is_mirror, names):
    hub.is_mirror, hub.files = is_mirror, dict.fromkeys(names, "{}")
    assert taken() == names
    hub.down = "/"
    assert taken() == names
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert taken() == names


def test_an_absence_from_an_earlier_commit_does_not_count(hub):
    assert taken() == ["config.json", "model.safetensors"]
    hub.files["onnx/model.onnx"], hub.down = "added since", ".onnx"
    with pytest.raises(NpumakeError, match=r"cannot be fetched: onnx/model\.onnx"):
        taken()


def test_offline_a_file_that_was_never_asked_for_is_not_absent(hub, monkeypatch):
    for name in ("config.json", "pytorch_model.bin"):
        hf_hub_download("org/net", name)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        for backend, name in ((None, "onnx/model.onnx"), ("torch", "model.safetensors")):
            with pytest.raises(NpumakeError, match=f"cannot be fetched: {name}"):
                taken(backend=backend)
    hf_hub_download("org/net", "model.safetensors")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert taken(backend="torch") == ["config.json", "model.safetensors"]


def test_the_files_that_a_folder_names_are_fetched_and_keyed(hub):
    named = {
        "config.json": json.dumps({"transformers_weights": "best/w.safetensors.index.json"}),
        "best/w.safetensors.index.json": json.dumps({"weight_map": {"a": "best/1.safetensors", "b": "2.safetensors"}}),
        "best/1.safetensors": "1",
        "2.safetensors": "2",
        "tokenizer_config.json": json.dumps({"fast_tokenizer_files": ["fast.4.0.json"]}),
        "fast.4.0.json": "{}",
    }
    hub.files = {f"sub/{name}": text for name, text in (TORCH | named | {"step-9/config.json": "{}"}).items()}
    assert taken("hf://org/net/sub") == sorted(named)
    assert not [path for path in hub.asked if "model.safetensors" in path or "step-9" in path]


@pytest.mark.parametrize(
    ("reference", "address"),
    [
        ("hf://org/net@refs/pr/1", "/org/net/resolve/refs%2Fpr%2F1/config.json"),
        ("hf://models/org/net@refs%2Fpr%2F1/", "/org/net/resolve/refs%2Fpr%2F1/config.json"),
        (
            "hf://datasets/org/net@refs/convert/parquet",
            "/datasets/org/net/resolve/refs%2Fconvert%2Fparquet/config.json",
        ),
        ("hf://spaces/org/net@my%2Fbranch/config.json", "/spaces/org/net/resolve/my%2Fbranch/config.json"),
    ],
)
def test_the_hubs_own_spellings(hub, reference, address):
    assert taken(reference, "torch") == ["config.json", "model.safetensors"] and hub.asked[0] == address
    assert HubFile.parse(str(parsed := HubFile.parse(reference))) == parsed


def test_references_are_parsed():
    assert HubFile.parse("hf://a/b.c@refs/pr/1/d/e.onnx") == HubFile("a/b.c", "refs/pr/1", "d/e.onnx")
    assert HubFile.parse("hf://datasets/a/b/c.onnx") == HubFile("a/b", None, "c.onnx", "dataset")
    for wrong in ("hf://resnet", "hf://datasets/resnet"):
        with pytest.raises(ConfigError, match="hf://owner/repo"):
            HubFile.parse(wrong)
