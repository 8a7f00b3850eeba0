"""`npumake gc` frees space, and never takes what a build uses."""

import os
import shutil
import time

import pytest
from projects import wait_for

WAIT_FOR_GC = """
pathlib.Path("running").touch()
while not pathlib.Path("collected").exists():
    time.sleep(0.05)
"""


def abandon(project, stage, name, days, size=1000):
    """An entry that no build uses."""
    (entry := project / f".npumake/{stage}/{name}").mkdir()
    (entry / "model.mxq").write_bytes(bytes(size))
    os.utime(entry, (time.time() - days * 86400,) * 2)


@pytest.mark.slow
def test_old_entries_go_first_by_age_and_then_by_size(built):
    used = built.entries()
    for name, days in {"a": 40, "b": 20, "c": 10, "d": 5}.items():
        abandon(built, "mxq", name, days, size=2**20)
    assert "would remove 4 entries, 4.0 MiB" in built.run("gc", "--older-than", "1d", "--dry-run")
    built.run("gc")
    assert built.entries() - used == {"mxq/b", "mxq/c", "mxq/d"}
    built.run("gc", "--max-size", "1.9 MB")
    assert built.entries() - used == {"mxq/d"}
    assert "stays over 0" in built.run("gc", "--max-size", "0")
    assert built.entries() == used and built.stale() == {}
    assert "is not an age" in built.run("gc", "--older-than", "soon", status=2)


@pytest.mark.slow
def test_another_projects_build_folder_holds_its_entries_until_it_goes(built):
    env, other = {"NPUMAKE_STORE": str(built / ".npumake")}, built.clone("other")
    assert other.build(env=env) == {}
    used = built.entries()
    shutil.rmtree(built / "build")
    for entry in used:
        os.utime(built / ".npumake" / entry, (0, 0))
    built.run("gc", "--max-size", "0")
    assert built.entries() == used

    shutil.rmtree(other.folder)
    built.run("gc", "--older-than", "1h")
    assert built.entries() == used, "they were last used a moment ago"
    built.run("gc", "--older-than", "0s")
    assert built.entries() == set() and [*(built / ".npumake").glob("*/.*")] == []


@pytest.mark.slow
def test_a_running_build_keeps_what_it_needs(built, first_build):
    shutil.rmtree(built / "build")
    built.scripted("waiting", WAIT_FOR_GC)
    abandon(built, "mxq", "unused", 1)
    with built.building("--until", "mxq") as build:
        wait_for(lambda: built.has("running") or build.poll() is not None)
        assert "removed 2 entries" in built.run("gc", "--max-size", "0"), "that one and a shard"
        (built / "collected").touch()
        printed = build.communicate()[0]
    assert build.returncode == 0, printed
    assert built.steps("built", model="net") == {}
    assert built.read() == built.read("build/waiting/aries-rb/model.mxq") == first_build.read()
