"""Variants, selection, and saying what a build would do."""

import json
import shutil

import pytest
from projects import PACKAGE

from npumake.errors import ConfigError

BITS = {"bits": {"w8": None, "w4": {"compile": {"quantization": {"weight_bits": 4}}}}}
HOSTILE = """a b 'c" $(touch pwned) `touch pwned` {x} [bold]<i>&;*"""


def planned(plan):
    return sorted({f"{model}/{target}" for model, target in plan.packages()})


@pytest.mark.slow
def test_variants_share_the_stages_before_their_choices(built, first_build):
    built.manifest(matrix=BITS)
    assert set(built.build()) == {"mxq", "eval"} == set(built.steps("built", model="net-w4"))
    assert built.read("build/net-w8/aries-rb/model.mxq") == first_build.read()
    assert len(built.read("build/net-w4/aries-rb/model.mxq")) < len(first_build.read())
    assert not built.has("build/net"), "the model without variants is gone"
    assert {package["manifest"] for package in built.report["packages"]} == {"net"}


def test_axes_multiply_and_are_inherited(built):
    (built / "defaults.yaml").write_text("matrix: {compile.quantization.range: [mse, minmax]}")
    built.manifest(extends="defaults.yaml", matrix={"inputs.image.shape": [[1, 3, 16, 16], [1, 3, 32, 32]]})
    plan = built.plan()
    assert list(plan.models) == [f"net-{r}-1x3x{s}x{s}" for r in ("mse", "minmax") for s in (16, 32)]
    keys = {stage: len({step.key for step in plan.steps if step.stage.name == stage}) for stage in ("stats", "mxq")}
    assert keys == {"stats": 2, "mxq": 4}


def test_a_wrong_choice_fails_alone_and_names_its_line(built):
    (built / "net.yaml").write_text(
        built.read("net.yaml").decode() + "matrix:\n  compile.quantization.range:\n  - mse\n  - mes\n"
    )
    (problem,) = [step for step in built.plan().steps if step.problem]
    assert problem.model == "net-mes" and "net.yaml:9" in str(problem.problem) and '"mse"' in str(problem.problem)


def test_a_matrix_past_the_limit_is_refused(built):
    built.manifest(matrix={f"axis{n}": {"a": None, "b": None} for n in range(40)})
    (step,) = built.plan().steps
    assert "over the limit of 1,000" in str(step.problem)


def test_selection_by_name_tag_and_target(built):
    built.manifest(matrix=BITS, tags=["vision"], targets=["aries-rb", "regulus-ra"])
    built.manifest("other", tags=["audio", "nightly"])
    assert planned(built.plan(models=["net"], targets=["regulus-ra"])) == ["net-w4/regulus-ra", "net-w8/regulus-ra"]
    assert planned(built.plan(models=["*-w4", "other"], targets=["aries-rb"])) == ["net-w4/aries-rb", "other/aries-rb"]
    assert planned(built.plan(tags=["nightly"])) == ["other/aries-rb"]
    with pytest.raises(ConfigError, match=r'no tag "visoin"\n  did you mean "vision"'):
        built.plan(tags=["visoin"])
    with pytest.raises(ConfigError, match="no model fits all"):
        built.plan(tags=["audio"], targets=["regulus-ra"])


@pytest.mark.slow
def test_a_selection_leaves_the_other_packages_unless_it_outdates_them(built):
    built.manifest(targets=["aries-rb", "regulus-ra"])
    built.build("--target", "regulus-ra", "--until", "partition")
    assert built.has(PACKAGE) and built.has("build/net/regulus-ra/model.mblt")
    assert {step["target"] for step in built.report["steps"]} == {None, "regulus-ra"}
    built.build("--target", "aries-rb")
    assert built.has("build/net/regulus-ra/model.mblt")

    built.manifest(targets=["aries-rb", "regulus-ra"], inputs={"image": {"shape": [1, 3, 5, 5, 5]}})
    built.build("--target", "regulus-ra", status=2)
    assert not built.has("build/net")


def test_status_names_the_causes_and_changes_nothing(built):
    assert "net/aries-rb: current" in built.run("status")
    shutil.copyfile(built / "calib/001.npy", built / "calib/000.npy")
    built.manifest(compile={"quantization": {"range": "minmax"}})
    (built / "broken.yaml").write_text("model: net.onnx\ntargets: [aries]")
    before = built.entries(), built.published(), built.report

    printed = built.run("status", status=2)
    assert "net/aries-rb: stale, would build stats, mxq, eval\n  calibration sample 000.npy changed\n" in printed
    assert '  setting compile.quantization.range changed from "mse" to "minmax"' in printed
    assert "broken: broken\n  broken.yaml:2" in printed
    (package,) = json.loads(built.run("status", "--json", "--model", "net"))["packages"]
    assert [step["stage"] for step in package["steps"]] == ["stats", "mxq", "eval"]
    assert (built.entries(), built.published(), built.report) == before


@pytest.mark.slow
def test_names_stay_text(built, first_build):
    home = built.clone(HOSTILE)
    (home / "net.yaml").unlink()
    home.manifest(HOSTILE, tags=[HOSTILE])
    home.build("--model", HOSTILE, "--tag", HOSTILE, "--until", "mxq", env={"NPUMAKE_STORE": str(home / HOSTILE)})
    assert home.read(f"build/{HOSTILE}/aries-rb/model.mxq") == first_build.read()
    assert f"{HOSTILE}/aries-rb mxq" in home.printed and f"{HOSTILE}/aries-rb: stale" in home.run("status")
    assert not [*home.folder.parent.rglob("pwned")]
