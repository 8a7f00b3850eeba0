import os
import shutil

import pytest
from filelock import FileLock
from projects import Project, save_with_sidecar

from nets import small_cnn, write_samples

RECORD_IMPORTS = """
import atexit, json, pathlib, sys

@atexit.register
def record():
    if "npumake.fleet.work" in sys.modules:
        stage = json.loads(pathlib.Path(sys.argv[1]).read_text())["stage"]
        pathlib.Path(__file__).with_name(f"{stage}.json").write_text(json.dumps(list(sys.modules)))
"""


@pytest.fixture(scope="session")
def first_build(tmp_path_factory):
    """One model, built once for all of pytest's workers. Beside it, `imports/` says what each stage loaded."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "first_build"
    project = Project(root / "project")
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            write_samples(project / "calib")
            save_with_sidecar(small_cnn(), project / "net.onnx")
            project.manifest()
            (root / "imports").mkdir()
            (root / "imports/sitecustomize.py").write_text(RECORD_IMPORTS)
            path = os.pathsep.join(filter(None, [str(root / "imports"), os.environ.get("PYTHONPATH")]))
            env = {"PYTHONPATH": path, "NPUMAKE_STORE": "", "PYTHONHASHSEED": "1"}
            tuned = Project(shutil.copytree(project.folder, root / "tuned"))
            tuned.manifest(export="qdq", compile={"quantization": {"effort": "high", "budget": {"min_sqnr_db": 0}}})
            for each in (tuned, project):
                each.build("--cores", 2, env=env)
    assert project.report["exit_status"] == 0
    return project


@pytest.fixture
def built(first_build, tmp_path):
    """A copy of the built project, to change."""
    return Project(shutil.copytree(first_build.folder, tmp_path / "project", symlinks=True))


@pytest.fixture
def empty(tmp_path):
    """A project with samples alone."""
    write_samples(tmp_path / "empty/calib")
    return Project(tmp_path / "empty")
