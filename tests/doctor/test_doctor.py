"""The doctor, on installs that are really broken: each is a folder of distributions put first on the path."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from importlib import invalidate_caches, metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from commands import npumake
from npumake.doctor import libraries, machine, probing
from npumake.doctor.consistency import check_consistency
from npumake.doctor.installed import Installed, pip
from npumake.doctor.libraries import EXTRAS, Extra
from npumake.doctor.locked import check_lock
from npumake.doctor.toolchains import TOOLCHAINS, check_toolchains
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind
from npumake.fleet.keys.provenance import Provenance
from npumake.fleet.results.lock import LOCK, Lock
from npumake.fleet.store.entries import Store
from npumake.frontends.source.backends import BACKENDS, Backend
from npumake.report.doctor import is_healthy
from npumake.version import __version__

CRASH = "import os, signal; os.kill(os.getpid(), signal.{})"


class Site:
    def __init__(self, folder):
        self.folder = folder

    def install(self, name, version, *requires, code=None, entry_points=None):
        record = self.folder / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir()
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
        (record / "METADATA").write_text("\n".join(lines) + "\n")
        if entry_points:
            (record / "entry_points.txt").write_text(f"[npumake.plugins]\n{entry_points}\n")
        if code is not None:
            self.module(name.replace("-", "_"), code)

    def module(self, name, code):
        (self.folder / name).mkdir()
        (self.folder / name / "__init__.py").write_text(code)
        invalidate_caches()


@pytest.fixture
def site(tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep if os.environ.get("PYTHONPATH") else None)
    monkeypatch.chdir(tmp_path)
    return Site(folder)


@pytest.fixture
def alone(site, monkeypatch):
    """A site whose distributions are the only ones."""
    every = metadata.distributions
    monkeypatch.setattr(metadata, "distributions", lambda **_: every(path=[str(site.folder)]))
    return site


def faults(*roots, extras=()):
    checks = check_consistency(Installed(), roots, extras)
    return {check.name: (check.detail, check.command) for check in checks if check.state == "broken"}


def test_unmet_requirements_are_named_with_a_command_that_meets_all_of_them(alone):
    alone.install("npumake", "1", "onnx>=1.24", "numpy>=2", "torch>=2.9; extra == 'torch'", "absent; extra == 'torch'")
    alone.install("onnx", "1.24", "numpy<3", "protobuf>=4", "colorama; sys_platform == 'nowhere'")
    alone.install("numpy", "1.26")
    alone.install("torch", "2.1+cpu")
    alone.install("unrelated", "1", "numpy>=9")
    assert faults(extras=["torch"]) == {
        "torch": ("is 2.1+cpu, but npumake needs >=2.9", pip("install", "torch>=2.9")),
        "numpy": ("is 1.26, but npumake needs >=2", pip("install", "numpy<3,>=2")),
        "protobuf": ("is not installed, but onnx needs >=4", pip("install", "protobuf>=4")),
    }


def test_another_build_stands_in_for_a_library_but_two_at_once_are_broken(alone):
    alone.install("npumake", "1", "onnxruntime>=1.32")
    alone.install("onnxruntime-gpu", "1.32")
    assert faults() == {}
    alone.install("onnxruntime", "1.32")
    detail, command = faults()["onnxruntime"]
    assert "onnxruntime 1.32, onnxruntime-gpu 1.32" in detail
    assert (
        command
        == f"{pip('uninstall', '-y', 'onnxruntime', 'onnxruntime-gpu')} && {pip('install', 'onnxruntime==1.32')}"
    )


@pytest.mark.parametrize(("version", "matches"), [("2.22.1", True), ("2.20.1", False)])
def test_tf_keras_must_match_tensorflow(alone, version, matches):
    alone.install("tensorflow-cpu", "2.22.0")
    alone.install("tensorflow", "2.22.1")
    alone.install("tf-keras", version, f"tensorflow~={version[:4]}.0")
    commands = [command for _, command in faults("tf-keras").values()]
    assert commands == ([] if matches else [pip("install", "--no-deps", "tf-keras==2.22.*")])


def test_two_series_of_tensorflow_are_broken(alone):
    alone.install("tensorflow-cpu", "2.20.0")
    alone.install("tensorflow", "2.22.1")
    assert "write over each other's files" in faults("tensorflow")["tensorflow"][0]


def test_an_interrupted_upgrade_shows_and_its_debris_does_no_harm(alone):
    alone.install("onnx", "1.23")
    alone.install("onnx", "1.24")
    (alone.folder / "~umpy-2.0.dist-info").mkdir()
    detail, command = faults("onnx")["onnx"]
    assert detail == "is recorded as both 1.23 and 1.24"
    assert shlex.split(command)[:4] == ["rm", "-r", *(f"{alone.folder}/onnx-{v}.dist-info" for v in ("1.23", "1.24"))]


def test_the_probe_goes_on_after_errors_exits_and_crashes(site):
    cases = {
        "raises": ("raise OSError('libfoo.so:\\n not found')", "OSError: libfoo.so: not found"),
        "segfaults": (CRASH.format("SIGKILL"), "crashes Python"),
        "chatters": ("import os; os.write(1, b'{ hello')", None),
        "exits": ("import os; os._exit(0)", "ends Python with status 0"),
        "needs_avx": ("import resource; resource.setrlimit(4, (0, 0))\n" + CRASH.format("SIGILL"), "this CPU lacks"),
    }
    for name, (code, _) in cases.items():
        site.module(name, code)
    found = probing.failures([*cases, "json"])
    assert found.keys() == {name for name, (_, said) in cases.items() if said}
    assert all(cases[name][1] in why for name, why in found.items())


def test_a_library_that_hangs_is_given_up_on(site, monkeypatch):
    site.module("hangs", "import time; time.sleep(600)")
    monkeypatch.setattr(probing, "TIME_LIMIT", 0.3)
    assert probing.failures(["hangs"]) == {"hangs": "it did not load within 0.3 s"}


def test_backends_extras_and_plugins_are_ok_absent_or_broken(site, monkeypatch):
    site.install("sound", "1.0", code="")
    site.install("cracked", "2.0+cpu", code="raise ImportError('undefined symbol')")
    kernel = "from npumake.plugins import kernel\n@kernel('my::Op')\ndef op(x): return x"
    site.install("good-ops", "3", code=kernel, entry_points="good = good_ops")
    site.install("bad-ops", "4", code="import missing_module", entry_points="bad = bad_ops")
    made = {
        n: Backend(n, (), "limits", extra=n, imports=(n,), distributions=(n,)) for n in ("sound", "cracked", "gone")
    }
    monkeypatch.setattr(libraries, "BACKENDS", made)
    monkeypatch.setattr(libraries, "EXTRAS", [Extra(f"with-{name}", "things", ("sound", name)) for name in made])
    monkeypatch.setattr(libraries, "core_libraries", lambda _: ["filelock"])
    checks = {(check.area, check.name): check for check in libraries.check_libraries(Installed())}
    assert {key: (check.state, check.command) for key, check in checks.items()} == {
        ("libraries", "core"): ("ok", None),
        ("backends", "sound"): ("ok", None),
        ("backends", "cracked"): ("broken", pip("install", "--force-reinstall", "--no-deps", "cracked==2.0+cpu")),
        ("backends", "gone"): ("absent", pip("install", "npumake[gone]")),
        ("extras", "with-sound"): ("ok", None),
        ("extras", "with-cracked"): ("broken", pip("install", "--force-reinstall", "--no-deps", "cracked==2.0+cpu")),
        ("extras", "with-gone"): ("absent", pip("install", "npumake[with-gone]")),
        ("plugins", "good"): ("ok", None),
        ("plugins", "bad"): ("broken", pip("uninstall", "-y", "bad-ops")),
    }
    assert "undefined symbol" in checks["backends", "cracked"].detail
    assert "missing_module" in checks["plugins", "bad"].detail
    assert is_healthy([check for check in checks.values() if check.state != "broken"])


def test_every_extra_for_users_is_known():
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = declared["optional-dependencies"]
    known = {backend.extra for backend in BACKENDS.values() if backend.extra} | {extra.name for extra in EXTRAS}
    known |= {each.extra for each in TOOLCHAINS if each.extra}
    assert known == extras.keys() - {"all", "dev", "oracles"}
    for extra in EXTRAS:
        assert set(extra.distributions) <= {Requirement(each).name for each in extras[extra.name]}


def lock(**models):
    steps = [
        Provenance(
            model,
            None,
            "import",
            {Ingredient(IngredientKind.LIBRARY, name): version for name, version in versions.items()},
            {},
        )
        for model, versions in models.items()
    ]
    places = {(step.model, None, "import"): step for step in steps}
    Lock(dict.fromkeys(models, "net.yaml"), {model: {} for model in models}, places).write()
    return {check.name: (check.state, check.command) for check in check_lock(Installed())}


def test_versions_are_compared_with_the_lock_file(alone):
    alone.install("numpy", "2.3")
    alone.install("onnxruntime-gpu", "1.32")
    assert "there is no npumake.lock" in check_lock(Installed())[0].detail
    assert lock(net={"npumake": __version__, "numpy": "2.3", "onnxruntime": "1.32"}) == {"versions": ("ok", None)}
    assert lock(net={"npumake": "0.0.1", "numpy": "2.3", "onnxruntime": "1.33", "torch": "2.9+cpu"}) == {
        "npumake": ("warning", pip("install", "npumake==0.0.1")),
        "onnxruntime": ("warning", pip("install", "onnxruntime-gpu==1.33")),
        "torch": ("warning", pip("install", "torch==2.9+cpu")),
    }
    assert lock(old={"numpy": "2.1"}, new={"numpy": "2.3"}) == {"numpy": ("warning", "npumake lock")}
    LOCK.write_text("<<<<<<< HEAD")
    (damaged,) = check_lock(Installed())
    assert damaged.state == "broken"
    assert "merge conflict; restore it" in damaged.detail


@pytest.mark.slow
def test_the_command_works_when_numpy_crashes_and_blames_only_numpy(site, tmp_path):
    site.install("numpy", metadata.version("numpy"), code=CRASH.format("SIGKILL"))
    report = json.loads(npumake("doctor", "--json", status=1))
    broken = [check for check in report["checks"] if check["state"] == "broken"]
    assert not report["ok"]
    assert [check["name"] for check in broken if check["area"] != "backends"] == ["numpy"]
    assert "onnx" in [check["name"] for check in broken]
    assert all(f"--force-reinstall --no-deps numpy=={metadata.version('numpy')}" in c["command"] for c in broken)
    assert not (tmp_path / ".npumake").exists()


@pytest.mark.slow
@pytest.mark.long
def test_a_file_that_hides_onnxruntime_is_named_and_the_command_mends_it(site, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise RuntimeError('[bold]mine[/]')")
    printed = npumake("doctor", status=1)
    assert "onnxruntime.py hides onnxruntime" in printed
    assert "[bold]mine[/]" in printed
    subprocess.run(next(line for line in printed.splitlines() if "run:  mv" in line).partition("run:")[2], shell=True)
    report = json.loads(npumake("doctor", "--json"))
    assert {check["name"] for check in report["checks"] if check["area"] == "backends"} == set(BACKENDS)


def test_pip_is_that_of_this_python(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert shlex.split(pip("install", "npumake[tf]")) == [sys.executable, "-m", "pip", "install", "npumake[tf]"]


@pytest.mark.parametrize(
    ("info", "state", "said"),
    [
        ("model name\t: Fast\nflags\t: fpu avx avx2 avx_vnni\n", "ok", "Fast: avx avx2 avx_vnni"),
        ("model name\t: QEMU\nflags\t: fpu sse4_2\n", "warning", "without AVX2"),
        ("Features\t: fp asimd i8mm\n", "ok", "asimd i8mm"),
    ],
)
def test_cpu_features(tmp_path, monkeypatch, info, state, said):
    (tmp_path / "cpuinfo").write_text(info)
    monkeypatch.setattr(machine, "CPU_INFO", tmp_path / "cpuinfo")
    *_, cpu = machine.check_machine()
    assert cpu.state == state
    assert said in cpu.detail


@pytest.mark.parametrize(("free", "state"), [(10 << 30, "ok"), (1 << 30, "warning"), (1 << 20, "broken")])
def test_the_store_and_its_free_space(tmp_path, monkeypatch, free, state):
    (entry := Store(tmp_path).entry("mxq", "abc")).mkdir(parents=True)
    (entry / "model.mxq").write_bytes(bytes(3 << 20))
    monkeypatch.setattr(machine.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    folder, space = machine.check_store(Store(tmp_path))
    assert "3.0 MiB" in folder.detail
    assert space.state == state
    assert (space.command or "").startswith("npumake gc") == (state != "ok")


def test_a_store_that_cannot_be_written_is_broken(tmp_path):
    (tmp_path / "file").touch()
    (check,) = machine.check_store(Store(tmp_path / "file/store"))
    assert check.state == "broken"
    assert check.command.startswith("export NPUMAKE_STORE=")


def test_each_toolchain_is_checked_and_a_wrong_rockchip_python_is_a_fault(monkeypatch, tmp_path):
    def states():
        return {check.name: check for check in check_toolchains(Installed())}

    monkeypatch.delenv("NPUMAKE_RKNN_PYTHON", raising=False)
    found = states()
    assert [found[name].state for name in ("cpu", "ethos", "rknn")] == ["ok", "ok", "absent"]
    assert "ethos-u-vela" in found["ethos"].detail and "npumake.toolchains.rknn" in found["rknn"].command
    monkeypatch.setenv("NPUMAKE_RKNN_PYTHON", str(tmp_path / "python"))
    (tmp_path / "ethosu").mkdir()
    (tmp_path / "ethosu/__init__.py").write_text("raise ImportError('no library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    found = states()
    assert found["rknn"].state == found["ethos"].state == "broken" and "ethos-u-vela" in found["ethos"].command
