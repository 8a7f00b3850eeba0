"""What a change rebuilds, and the reason that is given."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image
from projects import EVERY_STAGE, Project, save_with_sidecar, wait_for

from nets import small_cnn, write_samples
from npumake.config.resources import PACKAGE, ROOT
from npumake.fleet.keys.digests import Digests
from npumake.fleet.store.entries import Store


def touch(project):
    for file in [*project.folder.glob("net.*"), *project.folder.glob("calib/*")]:
        os.utime(file, (2e9, 2e9))


def check_out_afresh(project):
    for file in [*project.folder.glob("net.*"), *project.folder.glob("calib/*")]:
        contents = file.read_bytes()
        file.unlink()
        file.write_bytes(contents)
    shutil.rmtree(project / "build")


def move(project):
    project.folder = project.folder.rename(project.folder.with_name("elsewhere"))


def comment(project):
    (project / "net.yaml").write_text("# A remark.\n" + (project / "net.yaml").read_text())


def delete_snakemake_folder(project):
    shutil.rmtree(project / ".snakemake")


def write_defaults_out(project):
    project.manifest(compile={"cpu_offload": True, "quantization": {"range": "mse"}}, gates={"min_npu_share": 0.5})


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [touch, check_out_afresh, move, comment, delete_snakemake_folder, write_defaults_out]
)
def test_nothing_is_rebuilt(built, first_build, change):
    change(built)
    assert built.build() == {}
    assert set(built.steps("cached")) == EVERY_STAGE
    assert built.read() == first_build.read()
    assert (built / "build/net/graph.onnx").resolve().is_relative_to(built.folder)


def overwrite_unseen(file, contents):
    before = file.stat()
    assert len(contents) == before.st_size and contents != file.read_bytes()
    file.write_bytes(contents)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def index_digests(project, monkeypatch):
    """Only a file that has settled has its digest remembered, and only then can a replacement be missed."""
    monkeypatch.chdir(project.folder)
    index = Store.here().digest_index

    def remembered():
        digests = Digests(index)
        for name in ("net.onnx", "net.weights"):
            digests.of(project / name)
        digests.save()
        return index.exists() and all(f"/{name}" in index.read_text() for name in ("net.onnx", "net.weights"))

    wait_for(remembered)


@pytest.mark.slow
def test_a_model_or_sidecar_replaced_keeping_size_and_mtime_rebuilds_everything(built, tmp_path, monkeypatch):
    old, graph = built.read(), built.read("net.onnx")
    save_with_sidecar(small_cnn(seed=1), tmp_path / "net.onnx")
    index_digests(built, monkeypatch)

    overwrite_unseen(built / "net.onnx", (tmp_path / "net.onnx").read_bytes())
    stale = built.stale()
    assert set(stale) == EVERY_STAGE and stale["import"] == "model file changed"
    overwrite_unseen(built / "net.onnx", graph)

    overwrite_unseen(built / "net.weights", (tmp_path / "net.weights").read_bytes())
    rebuilt = built.build()
    assert set(rebuilt) == EVERY_STAGE and rebuilt["import"] == "sidecar net.weights changed"
    assert rebuilt["stats"] == "the import stage before it changed (sidecar net.weights changed)"
    assert built.read() != old


@pytest.mark.slow
def test_a_sample_added_removed_or_edited_rebuilds_statistics_and_what_follows(built):
    old, first = built.read(), built / "calib/000.npy"
    sample = np.load(first)

    np.save(built / "calib/new.npy", sample)
    added = built.stale()
    (built / "calib/new.npy").unlink()
    first.unlink()
    removed = built.stale()
    np.save(first, sample * 3)
    edited = built.build()

    assert set(added) == set(removed) == set(edited) == {"stats", "mxq", "eval"}
    assert added["stats"] == "calibration sample new.npy was added"
    assert removed["stats"] == "calibration sample 000.npy was removed"
    assert edited["stats"] == "calibration sample 000.npy changed"
    assert "net stats: calibration sample 000.npy changed" in built.printed
    assert built.read() != old


@pytest.mark.slow
def test_a_preprocessing_mean_rebuilds_statistics_and_what_follows(built):
    (built / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(built / f"photos/{number}.png")

    built.manifest(calibration={"data": "photos"}, compile={"preprocessing": [{"op": "normalize", "mean": 100}]})
    assert set(built.build("--until", "stats")) == {"stats"}
    built.manifest(calibration={"data": "photos"}, compile={"preprocessing": [{"op": "normalize", "mean": 120}]})
    stale = built.stale()
    assert set(stale) == {"stats", "mxq", "eval"}
    assert stale["stats"].startswith("setting compile.preprocessing[0].mean changed from 100 to 120")


@pytest.mark.slow
def test_a_quantization_option_rebuilds_the_package_and_changing_it_back_nothing(built):
    old = built.read()
    built.manifest(compile={"quantization": {"range": "minmax"}})
    assert built.build() == {
        "mxq": (cause := 'setting compile.quantization.range changed from "mse" to "minmax"'),
        "eval": f"the mxq stage before it changed ({cause})",
    }
    assert built.read() != old
    built.manifest()
    assert built.build() == {}
    assert built.read() == old


@pytest.mark.slow
def test_a_new_target_builds_only_its_own_stages_and_a_dropped_one_leaves(built):
    built.manifest(targets=["aries-rb", "regulus-ra"])
    assert set(built.build()) == {"mblt", "partition", "mxq", "eval"}
    assert built.steps("built", target="aries-rb") == {}
    assert built.read("build/net/regulus-ra/model.mxq") != built.read()

    (built / "build/net/aries-rb/notes.txt").write_text("mine")
    built.manifest(targets=["regulus-ra"])
    assert built.build() == {}
    assert [file.name for file in (built / "build/net/aries-rb").iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_an_edit_of_the_code_generator_rebuilds_only_the_package(built, tmp_path):
    code = shutil.copytree(PACKAGE, tmp_path / "checkout/compiler/npumake")
    for name in ("Snakefile", "rules", "configs"):
        (tmp_path / "checkout" / name).symlink_to(ROOT / name)
    with (code / "toolchains/native/codegen/generate.py").open("a") as file:
        file.write("EDITED = True\n")
    rebuilt = built.build(env={"PYTHONPATH": str(code.parent)})
    assert rebuilt == {"mxq": "the compiler's code in toolchains/native/codegen changed"}
    assert built.steps("cached")["eval"] == "the stages before it ran again, but gave the same files"


def test_another_project_finds_the_results_in_a_shared_store(first_build, built, tmp_path):
    other = Project(tmp_path / "other")
    write_samples(other / "samples")
    save_with_sidecar(small_cnn(), other / "net.onnx")
    other.manifest("renamed", calibration={"data": "samples"})
    assert other.build(env={"NPUMAKE_STORE": str(built / ".npumake")}) == {}
    assert other.read("build/renamed/aries-rb/model.mxq") == first_build.read()
    assert not other.has(".npumake")
