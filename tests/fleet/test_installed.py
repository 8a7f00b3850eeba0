"""npumake as users install it. Its dependencies are borrowed from the environment that runs the tests."""

import os
import shutil
import site
import subprocess
import sys
import venv

import pytest
from projects import model_bytes

from npumake.config.resources import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of what is being tested, committed or not."""
    folder = tmp_path / "source"
    for name in ("compiler", "configs", "rules", "profiles"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "LICENSE", "README.md", "Snakefile", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # By way of the source distribution.
    return shutil.copy(next(source.glob("dist/*.whl")), source.parent)


def git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run("git", *author, "commit", "-m", "All", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_npumake_builds_in_any_folder(requirement, source, empty, first_build, tmp_path):
    home = tmp_path / "an environment"
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    options = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")
    run(home / "bin/python", "-m", "pip", "install", *options, requirement(source), cwd=tmp_path)
    shutil.rmtree(source)
    where = run(home / "bin/python", "-c", "import npumake.config.resources as r; print(r.SNAKEFILE)", cwd=tmp_path)
    assert where.startswith(str(packages))

    (empty / "net.onnx").write_bytes(model_bytes())
    (empty / "numpy.py").write_text("raise SystemExit('a file in the project took the place of a library')")
    run(home / "bin/npumake", "init", cwd=empty.folder)
    assert "6 steps: 6 built" in run(home / "bin/npumake", "build", cwd=empty.folder)
    assert empty.read() == first_build.read()
