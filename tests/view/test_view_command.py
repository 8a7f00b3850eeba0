import base64
import os
import re
import signal
import subprocess
import sys
from functools import partial
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from onnx import helper, numpy_helper
from viewed import write_mblt

from commands import npumake
from nets import Net, write_samples
from npumake import api
from npumake.cli.view import view
from npumake.errors import ConfigError, NpumakeError
from npumake.graph.mblt import load_mblt
from npumake.report.view.page import render_page
from npumake.report.view.values import attribute_text


@pytest.mark.slow
def test_the_page_lands_beside_a_link_and_is_the_same_every_time(split_mblt, tmp_path):
    (tmp_path / "model.mblt").symlink_to(split_mblt)
    assert "wrote model.html" in npumake("view", "model.mblt", cwd=tmp_path, env={"PYTHONHASHSEED": "1"})
    assert not list(split_mblt.parent.glob("*.html"))
    npumake("view", "model.mblt", "--output", "pages/again.html", cwd=tmp_path, env={"PYTHONHASHSEED": "2"})
    assert (tmp_path / "model.html").read_bytes() == (tmp_path / "pages/again.html").read_bytes()


def test_other_commands_do_not_load_the_layout_library():
    check = "import sys, npumake.cli.main as cli; cli.application(); sys.exit('fast_sugiyama' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_page_is_the_same_whatever_the_weights(tmp_path):
    def page(seed):
        net = Net(seed=seed)
        x = net.Mul(net.conv(net.input("x", [1, 16, 8, 8]), 16, 64), net.weights(1, 1, 8, 1))
        return render_page(load_mblt(write_mblt(net.model(x), tmp_path / f"{seed}.mblt")), "model")

    assert page(1) == page(2)


SECRET = np.full((2, 3), 0.7391, np.float32)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (numpy_helper.from_array(SECRET), "a tensor: float [2, 3]"),
        ([numpy_helper.from_array(SECRET)] * 2, "2 tensors"),
        (SECRET.ravel().tolist(), "6 floats"),
        (list(range(100)), "100 ints"),
        (base64.b64encode(SECRET.tobytes() * 10), "320 bytes"),
        (helper.make_graph([], "g", [], [], [numpy_helper.from_array(SECRET)]), "a subgraph of 0 node(s)"),
        ([1, 2], "[1, 2]"),
        (1e-5, "1e-05"),
        (float("-inf"), "-inf"),
        ("nearest", "nearest"),
    ],
)
def test_attributes_that_could_hold_weights_are_only_described(value, text):
    assert attribute_text(helper.make_attribute("a", value)) == text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated or damaged"),
        (lambda data: data[:-1], "truncated or damaged"),
        (lambda data: b"", "not an npumake MBLT"),
        (lambda data: b"\x89PNG" * 100, "not an npumake MBLT"),
    ],
)
def test_a_bad_file_is_named_and_the_old_page_stays(split_mblt, tmp_path, spoil, message):
    (tmp_path / "bad.mblt").write_bytes(spoil(split_mblt.read_bytes()))
    (tmp_path / "bad.html").write_text("old")
    with pytest.raises(NpumakeError, match=f"bad.mblt: .*{message}"):
        view(tmp_path / "bad.mblt")
    assert (tmp_path / "bad.html").read_text() == "old"


@pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")
def test_an_onnx_model_or_an_mxq_is_told_what_to_do(split_mblt, tmp_path):
    source, package = split_mblt.with_suffix(".onnx"), tmp_path / "model.mxq"
    api.compile(source, calib_data_path=write_samples(tmp_path / "data"), target_device="aries-rb", output=package)
    assert "is an MXQ package" in npumake("view", package, status=1)
    with pytest.raises(NpumakeError, match="npumake parse"):
        view(source)


def test_the_output_cannot_replace_a_model(split_mblt, tmp_path):
    with pytest.raises(ConfigError, match=r"ends in \.html"):
        view(split_mblt, output=split_mblt)
    misnamed = tmp_path / "model.html"
    misnamed.write_bytes(split_mblt.read_bytes())
    with pytest.raises(ConfigError, match="the input itself"):
        view(misnamed)


def test_without_netron_it_says_how_to_install_it(split_mblt, monkeypatch):
    monkeypatch.setitem(sys.modules, "netron", None)
    with pytest.raises(ConfigError, match="pip install netron"):
        view(split_mblt, netron=True)


@pytest.mark.slow
def test_netron_draws_the_model_and_serves_nothing_else(split_mblt, tmp_path, tab):
    pytest.importorskip("netron")
    (tmp_path / "model.mblt").symlink_to(split_mblt)
    (tmp_path / "private.txt").write_text("private")
    command = [sys.executable, "-u", "-m", "npumake", "view", "model.mblt", "--netron"]
    environment = os.environ | {"BROWSER": "true"}
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # Background jobs inherit it ignored.
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, preexec_fn=interruptible
    ) as run:
        try:
            address = next(found[0] for line in run.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            tab.goto(address)
            tab.add_locator_handler(tab.get_by_role("button", name="Accept"), lambda button: button.click())
            tab.locator(".graph-node", has_text="CumSum").first.wait_for(timeout=60_000)
            assert tab.locator(".graph-node", has_text="Conv").count() == 3
            with pytest.raises(HTTPError, match="404"):
                build_opener(ProxyHandler({})).open(f"{address}/data/private.txt")
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == 0
