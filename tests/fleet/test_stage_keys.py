"""A key holds all that bears on its stage's result, and nothing else does."""

import json
from importlib import metadata

import grimp
import pytest
from projects import save_with_sidecar

from commands import npumake
from nets import small_cnn
from npumake.config.resources import PACKAGE
from npumake.fleet.stages.table import STAGES

PLUMBING = {
    *(f"fleet/{name}" for name in ("claims", "digests", "keys", "shelf", "stages", "state", "store", "worker")),
    *(f"fleet/dependencies/{name}" for name in ("places", "python_hooks", "values")),
    *("data/choice", "data/find", "fleet/credentials", "hub"),
}
"""These choose and move files, whose digests are in the key."""

DISPATCHERS = {"npumake", "npumake.api", "npumake.fleet.stages.actions", "npumake.fleet.stages.model_import"}
"""These import each stage when it is called."""

WITHOUT_EFFECT = {
    "huggingface-hub",
    "jinja2",
    "jsonschema",
    "llvmlite",
    "numba",
    "pyyaml",
    "referencing",
    "threadpoolctl",
}
"""Fetched files and settings are in the key, no stage chats, and the simulator is exact however it is run."""

ADDED_WHEN_USED = {"faster-coco-eval", "tokenizers"}
"""A recipe adds these to the keys of the models that need them."""


@pytest.fixture(scope="module")
def graph():
    options = {"include_external_packages": True, "exclude_type_checking_imports": True, "cache_dir": None}
    return grimp.build_graph("npumake", **options)


def path_of(module):
    return module.removeprefix("npumake.").replace(".", "/")


def reached(stage, first_build, graph):
    """What the stage loaded in a real build, and all that those modules could load for another model."""
    loaded = json.loads((first_build.folder.parent / f"imports/{stage}.json").read_text())
    own = {name for name in loaded if name.startswith("npumake.") and path_of(name) not in PLUMBING}
    return own.union(*map(graph.find_upstream_modules, own - DISPATCHERS))


def has_code(module):
    """A package's `__init__.py` that is one docstring has none."""
    init = PACKAGE / path_of(module) / "__init__.py"
    return not init.exists() or len(init.read_text().splitlines()) > 1


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_names_the_code_that_it_imports(stage, first_build, graph):
    modules = {path_of(m) for m in reached(stage, first_build, graph) if m.startswith("npumake.") and has_code(m)}
    covered = {path for path in modules for name in STAGES[stage].code if f"{path}/".startswith(f"{name}/")}
    assert "fleet/work" in covered
    assert modules - covered - PLUMBING == set()


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_names_the_libraries_that_it_imports(stage, first_build, graph, distributions):
    modules = reached(stage, first_build, graph) - {"npumake"}
    used = {name.lower().replace("_", "-") for module in modules for name in distributions.get(module, [])}
    assert "numpy" in used
    assert used - WITHOUT_EFFECT - ADDED_WHEN_USED - set(STAGES[stage].libraries) == set()


@pytest.fixture(scope="module")
def distributions():
    return metadata.packages_distributions()


def test_the_package_is_the_same_whatever_the_folder_threads_and_hash_seed(empty, first_build):
    save_with_sidecar(small_cnn(), empty / "other name.onnx")
    empty.manifest("other name", model="other name.onnx")
    assert "mxq" in empty.build("--cores", 1, "--until", "mxq", env={"PYTHONHASHSEED": "2", "TZ": "Asia/Seoul"})
    assert empty.read("build/other name/aries-rb/model.mxq") == first_build.read()


@pytest.mark.slow
def test_a_real_model_compiles_to_the_same_bytes(shared, tmp_path):
    (tmp_path / "config.yaml").write_text(
        "preprocessing: [{op: resize, height: 352, width: 352}, {op: normalize, divide: 255}]"
    )
    (tmp_path / "list.txt").write_text("\n".join(map(str, sorted((shared / "data/coco").rglob("*.jpg"))[:6])))
    for threads in (1, 3):
        npumake(
            *("compile", "--model", shared / "models/onnx/fastestdet_352.onnx", "--target-device", "aries-rb"),
            *("--calib-data-path", "list.txt", "--compile-config", "config.yaml"),
            *("--cores", threads, "--output", f"{threads}.mxq"),
            cwd=tmp_path,
            env={"PYTHONHASHSEED": str(threads), "OPENBLAS_NUM_THREADS": str(threads)},
        )
    assert (tmp_path / "1.mxq").read_bytes() == (tmp_path / "3.mxq").read_bytes()
