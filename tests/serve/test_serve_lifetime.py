"""Names, rebuilds, the queue and the end."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from serve_models import refusal

from harness import Built
from nets import Net
from npumake import ConfigError, NpumakeWarning
from npumake.cli.serve import serve
from npumake.plugins.scope import activated
from npumake.serve import repository
from npumake.serve.folder import find_packages
from npumake.serve.server import ListeningPort, listening
from npumake.serve.service import Limits, Service
from npumake.serve.status import RequestError, Status
from served import PATIENCE, PROTOCOLS, Server, identical, infer

GATE = """
import pathlib, time
from npumake.plugins import kernel, shapes

@shapes("my.Gate")
def gate_shapes(x):
    return x

@kernel("my.Gate")
def gate(x):
    while pathlib.Path(__file__).with_name("shut").exists():
        time.sleep(0.01)
    return x
"""


def gated():
    net = Net()
    return net.model(net.MatMul(net.Gate(net.input("x", [1, 8]), domain="my"), net.weights(8, 8), out="y"))


def link(file, to):
    """As a build publishes a package."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_name(".fresh").symlink_to(os.path.relpath(to, file.parent))
    file.with_name(".fresh").replace(file)


def test_names_follow_paths(tmp_path):
    files = ["x.mxq", "model.mxq", "a/B.MXQ", "net/rb/model.mxq", "net/ra/model.mxq", "x/model.mxq", ".store/y.mxq"]
    for name in [*files, "net/rb/eval.json"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/circle").symlink_to(tmp_path)
    with pytest.warns(NpumakeWarning, match="x/model.mxq: is not served"):
        found = find_packages(tmp_path, None)
    assert found == {n: tmp_path / f for n, f in zip(["x", "model", "a.B", "net.rb", "net.ra"], files, strict=False)}
    assert find_packages(tmp_path, "ra") == {"net": tmp_path / "net/ra/model.mxq"}


def test_rebuilds_drop_no_request_and_the_next_one_sees_them(packages, tmp_path, image):
    sample, file, done = {"image": image}, tmp_path / "build/net/aries-rb/model.mxq", threading.Event()
    expected = {name: packages[name].run(sample) for name in ("cnn", "other")}
    assert not identical(*expected.values())
    link(file, packages["cnn"].file)

    def keep_asking(protocol):
        with server.client(protocol) as client:
            answers = [infer(client, "net.aries-rb", sample)]
            while not done.wait(0.002):
                answers.append(infer(client, "net.aries-rb", sample))
        return all(any(identical(answer, each) for each in expected.values()) for answer in answers)

    with Server(tmp_path / "build") as server, ThreadPoolExecutor() as pool, server.client("grpc") as client:
        others = pool.map(keep_asking, PROTOCOLS)
        try:
            assert client.is_server_ready()
            for name in ["other", "cnn"] * 3:
                link(file, packages[name].file)
                assert identical(infer(client, "net", sample), expected[name])
            link(tmp_path / "build/net/regulus-rb/model.mxq", packages["other"].file)
            assert identical(infer(client, "net.regulus-rb", sample), expected["other"])
            assert 'one of "net.aries-rb", "net.regulus-rb"' in refusal(404, infer, client, "net", sample)
        finally:
            done.set()
        assert all(others)


def test_the_last_good_package_serves_during_a_copy_but_not_for_ever(packages, tmp_path, monkeypatch):
    file, whole = tmp_path / "x.mxq", packages["cnn"].file.read_bytes()

    async def refused(models):
        with pytest.raises(RequestError) as caught:
            await models.model("x")
        return caught.value.status

    async def story():
        models = repository.Repository(tmp_path, None, lambda _: None)
        monkeypatch.setattr(repository, "SETTLING_SECONDS", PATIENCE)
        file.write_bytes(whole)
        first = await models.model("x")
        for change in (file.unlink, file.touch, lambda: file.write_bytes(whole[:500])):
            change()
            await models.entries()
            assert await models.model("x") is first
        monkeypatch.setattr(repository, "SETTLING_SECONDS", 0)
        assert await refused(models) == Status.UNAVAILABLE
        file.write_bytes(whole)
        assert await models.model("x") is not first
        file.unlink()
        for _ in range(3):
            await models.entries()
        assert await refused(models) == Status.NOT_FOUND

    with pytest.warns(NpumakeWarning, match="no longer ready"):
        asyncio.run(story())


def test_a_full_queue_refuses_at_once_and_sigterm_finishes_it(tmp_path):
    (tmp_path / "gate.py").write_text(GATE)
    with activated(tmp_path / "gate.py"):
        built = Built(gated(), tmp_path / "gate", count=2)
    sample = built.unseen[0]
    expected = built.run(sample)

    def ask(protocol, **options):
        with server.client(protocol) as client:
            return infer(client, "gate", sample, **options)

    options = ("--workers", 1, "--max-queue", 3, "--plugin", tmp_path / "gate.py")
    with ThreadPoolExecutor(5) as pool, Server(tmp_path, *options) as server:
        (tmp_path / "shut").touch()
        for protocol in PROTOCOLS:
            assert "timeout of 1000 us" in refusal(504, ask, protocol, timeout=1000)
        # One too many: when it has been refused, the others are in the queue, and some are of each protocol.
        asked = [pool.submit(ask, protocol) for protocol in ["grpc", "http"] * 2 + ["grpc"]]
        asked.remove(extra := next(as_completed(asked, PATIENCE)))
        assert "the queue is full, at 3" in refusal(503, extra.result)
        for protocol in PROTOCOLS:
            assert "the queue is full" in refusal(503, ask, protocol)
        with server.client("http") as early:
            assert early.is_server_ready() and early.get_server_metadata()
            server.process.terminate()
            server.wait_for("finishing the requests in hand")
            assert "shutting down" in refusal(503, infer, early, "gate", sample)
        assert not any(each.done() for each in asked)
        (tmp_path / "shut").unlink()
        assert all(identical(each.result(PATIENCE), expected) for each in asked)
        assert server.wait() == 0 and "Traceback" not in server.printed


def test_a_package_is_run_once_before_it_is_ready_and_may_refuse_that(tmp_path):
    plugin, mark = tmp_path / "picky.py", tmp_path / "refused"
    refusing = f"if not x.any():\n        pathlib.Path({str(mark)!r}).touch()\n        raise ValueError\n    while "
    plugin.write_text(GATE.replace("while ", refusing))
    models = repository.Repository(tmp_path, None, lambda _: None)
    with activated(plugin):
        built = Built(gated(), tmp_path / "gate", count=2)
        mark.unlink(missing_ok=True)
        model = asyncio.run(models.model("gate"))
    assert mark.exists() and identical(model.run(built.unseen[0]), built.run(built.unseen[0]))
    with pytest.warns(NpumakeWarning), pytest.raises(RequestError, match=r"is not ready.*--plugin"):
        asyncio.run(repository.Repository(tmp_path, None, lambda _: None).model("gate"))


def test_a_fault_of_the_server_is_a_status_and_frees_its_place(tmp_path):
    service = Service(repository.Repository(tmp_path, None, lambda _: None), Limits(1, 0, 1))
    for _ in range(2):
        with (
            pytest.warns(NpumakeWarning),
            pytest.raises(RequestError, match="MemoryError") as caught,
            service.admitted(),
        ):
            bytearray(2**62)
        assert caught.value.status.http == 500


def test_a_port_in_use_is_an_error_unless_nobody_asked_for_it():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        number = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"port {number}: Address already in use\n.*--grpc-port"):
            listening("127.0.0.1", ListeningPort("--grpc-port", number))
        with pytest.warns(NpumakeWarning, match="is not served"):
            assert listening("127.0.0.1", ListeningPort("--http-port", number, required=False)) is None


def test_a_server_with_nothing_to_serve_ends_and_is_not_ready(tmp_path):
    assert not asyncio.run(Service(repository.Repository(tmp_path, None, lambda _: None), Limits(1, 0, 1)).is_ready())
    (tmp_path / "broken.mxq").touch()
    server = Server(tmp_path)
    assert server.wait() == 1 and "none of its packages can be served" in server.printed
    assert "broken: is not ready" in server.printed and "Traceback" not in server.printed


def test_a_folder_without_packages_is_wrong_usage(packages, tmp_path):
    shutil.copy(packages["cnn"].file, tmp_path)
    with pytest.raises(ConfigError, match='holds no MXQ file in a folder named "aries"'):
        serve(tmp_path, 0, 0, target="aries")
    with pytest.raises(ConfigError, match="is not a folder"):
        serve(tmp_path / "model.mxq", 0, 0)


def test_help_loads_no_heavy_library_and_a_missing_extra_is_named():
    absent = "import sys; sys.modules.update(dict.fromkeys('aiohttp grpc numpy onnx tritonclient'.split()))"
    command = [sys.executable, "-c", f"{absent}; from npumake.cli.main import main; main()"]
    assert "Triton" in subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
    run = subprocess.run([*command, "serve", "build"], capture_output=True, text=True)
    assert run.returncode == 2 and "pip install 'npumake[serve]'" in run.stderr
