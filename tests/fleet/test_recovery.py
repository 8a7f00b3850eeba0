"""After an accident the next build is right, with no manual step."""

import resource
import signal

import pytest
from filelock import FileLock
from projects import EVERY_STAGE, wait_for

from nets import Net

HANG_ONCE = """
from filelock import FileLock
if not pathlib.Path("hung").exists():
    with FileLock("alive"):
        pathlib.Path(sys.argv[1]).write_bytes(b"half a model")
        pathlib.Path("hung").touch()
        time.sleep(600)
"""

MEET_THE_OTHER_BUILD = """
with open("runs", "a") as runs:
    runs.write("x")
for _ in range(6000):
    if len(list(pathlib.Path(".snakemake/npumake").glob("*/started/*"))) == 2:
        break
    time.sleep(0.05)
"""

EDIT_ONCE = """
if not pathlib.Path(__file__ + ".ran").exists():
    pathlib.Path(__file__ + ".ran").touch()
    pathlib.Path({0!r}).write_bytes(pathlib.Path({1!r}).read_bytes())
"""


def leftovers(project):
    return [*(project / ".npumake").rglob("*.partial"), *(project / ".snakemake/npumake").glob("*/")]


@pytest.mark.slow
def test_a_truncated_output_is_built_again(built, first_build):
    with next((built / ".npumake").glob("mxq/*/model.mxq")).open("r+b") as package:
        package.truncate(100)
    assert built.build() == {"mxq": "its stored result is missing or damaged"}
    assert built.read() == first_build.read()


def test_damaged_records_cost_at_most_a_rebuild(built):
    for file in [built / "build/.state.json", *(built / ".npumake").glob("index/*")]:
        file.write_bytes(file.read_bytes()[:20])
    assert built.stale() == {}
    (receipt,) = (built / ".npumake").glob("stats/*/receipt.json")
    receipt.write_bytes(receipt.read_bytes()[:-20])
    assert set(built.stale()) == {"stats"}


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_killed_build_takes_its_jobs_along(built, first_build, ending):
    built.scripted("net", HANG_ONCE)
    with built.building(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as build:
        wait_for(lambda: built.has("hung") or build.poll() is not None)
        build.send_signal(ending)
        printed = build.communicate()[0]
    assert build.returncode in (-signal.SIGKILL, 130) and "Traceback" not in printed, printed
    assert ("the build was interrupted" in printed) == (ending == signal.SIGINT)
    with FileLock(built / "alive", timeout=300):
        assert set(built.build()) == {"import"}
    assert built.steps("cached")["eval"] == "the stages before it ran again, but gave the same files"
    assert built.read() == first_build.read()
    assert leftovers(built) == []


@pytest.mark.slow
def test_a_source_edited_during_a_build_is_not_stored_under_the_old_key(built, first_build):
    """One script edits its own input while it runs. The other edits a sample that a later step is to read."""
    (built / "own.onnx").write_bytes(b"unfinished")
    built.scripted("early", EDIT_ONCE.format("own.onnx", "whole.onnx"))
    built.manifest("early", model={"script": "early.py", "inputs": ["own.onnx"]})
    (built / "calib/000.npy").rename(built / "right.npy")
    (built / "calib/000.npy").write_bytes(built.read("calib/001.npy"))
    built.scripted("net", EDIT_ONCE.format("calib/000.npy", "right.npy"))

    built.build("--until", "stats", status=1)
    assert "own.onnx: changed during the build" in built.steps("failed", model="early")["import"]
    assert "000.npy: changed during the build" in built.steps("failed", model="net")["stats"]
    assert len([*(built / ".npumake").glob("stats/*/receipt.json")]) == 1

    built.build("--until", "stats")
    right = first_build.read("build/net/stats.npz")
    assert built.read("build/net/stats.npz") == built.read("build/early/stats.npz") == right


@pytest.mark.slow
def test_two_builds_at_once_do_each_step_once(built, first_build):
    built.scripted("net", MEET_THE_OTHER_BUILD)
    with built.building() as one, built.building() as other:
        printed = one.communicate()[0] + other.communicate()[0]
    assert (one.returncode, other.returncode) == (0, 0), printed
    assert built.read("runs") == b"x"
    assert "net import: another build stored it meanwhile" in printed
    assert built.read() == first_build.read()
    assert built.stale() == {} and leftovers(built) == []


@pytest.mark.slow
def test_a_full_disk_stores_nothing(empty):
    """A limit on file size makes a write fail part of the way through, as a full disk does, and needs no root."""
    net = Net()
    (empty / "net.onnx").write_bytes(net.model(net.conv(net.input("x", [1, 3, 16, 16]), 3, 1024)).SerializeToString())
    empty.manifest()
    with empty.building(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))) as build:
        printed = build.communicate()[0]
    assert build.returncode == 1 and "free space" in printed and "Traceback" not in printed, printed
    assert set(empty.stale()) == EVERY_STAGE and leftovers(empty) == []

    assert set(empty.build("--until", "import")) == {"import"}
    assert len(empty.read("build/net/graph.onnx")) > 2**16
