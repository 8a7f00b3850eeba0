"""A key holds all that bears on its stage's result, and nothing else does."""

import json
from contextlib import chdir
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path

import grimp
import pytest
from projects import Project, recording_calls, save_with_sidecar

from commands import npumake
from nets import small_cnn
from npumake.config.settings import Settings
from npumake.errors import CompilerError
from npumake.fleet.keys.code import module_at
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, by_name, read_ingredients
from npumake.fleet.keys.inputs import KeyDeriver, Tools
from npumake.fleet.plan import BuildRequest, plan
from npumake.fleet.stages.table import STAGES

CPU, FOR_REAL_CHIPS = "cpu-int8", {"sensitivity", "measure"}
PLUMBING = ("fleet/execute/", "fleet/keys/", "fleet/store/")
"""These choose and move files, whose digests are in the key."""

WITHOUT_EFFECT = {
    "huggingface-hub",
    "jinja2",
    "jsonschema",
    "llvmlite",
    "numba",
    "platformdirs",
    "pyyaml",
    "referencing",
    "threadpoolctl",
}
"""Fetched files and settings are in the key, no stage chats, and the simulator is exact however it is run."""

ADDED_WHEN_USED = {"faster-coco-eval", "jiwer", "tokenizers"}
"""A spec's inputs add these to the keys of the models that need them."""


@pytest.fixture(scope="module")
def graph():
    options = {"include_external_packages": True, "exclude_type_checking_imports": True, "cache_dir": None}
    return grimp.build_graph("npumake", **options)


@pytest.fixture(scope="module")
def inputs(first_build, tmp_path_factory):
    """The key's inputs for each stage: a simulated chip's, or `cpu-int8`'s for the stages that only it has."""
    with chdir(first_build.folder.with_name("tuned")):
        plans = [plan(BuildRequest([Path("net.yaml")], until), Digests()) for until in ("mxq", "eval")]
    real = Project(tmp_path_factory.mktemp("real"))
    real.manifest(model=str(first_build / "net.onnx"), calibration={"data": str(first_build / "calib")}, targets=[CPU])
    return {step.stage.name: step.work.inputs for each in (real.plan(), *plans) for step in each.steps}


def dotted(module):
    return "npumake." + module.removesuffix("/__init__").replace("/", ".")


def check_all_that_ran_is_in_the_key(stage, calls, inputs):
    names = json.loads((calls / f"{stage}.json").read_text())
    ran = {module_at(name.removeprefix("npumake.").replace(".", "/")) for name in names}
    assert STAGES[stage].module in ran
    assert {module for module in ran - inputs.code.keys() if not module.startswith(PLUMBING)} == set(), stage


@pytest.mark.parametrize("stage", sorted(STAGES.keys() - FOR_REAL_CHIPS))
def test_all_the_code_that_a_stage_ran_is_in_its_key(stage, first_build, inputs):
    check_all_that_ran_is_in_the_key(stage, first_build.folder.parent / "calls", inputs[stage])


@pytest.mark.slow
def test_all_the_code_that_a_real_chips_stages_ran_is_in_their_keys(built, tmp_path):
    built.manifest(targets=[CPU])
    ran = built.build("--executor", "local", env=recording_calls(tmp_path / "calls"))
    assert ran.keys() > FOR_REAL_CHIPS
    for step in (each for each in built.plan().steps if each.stage.name in ran):
        check_all_that_ran_is_in_the_key(step.stage.name, tmp_path / "calls", step.work.inputs)


@pytest.mark.parametrize("stage", STAGES)
def test_all_the_code_that_a_stage_could_import_is_in_its_key(stage, graph, inputs):
    own = set(map(dotted, inputs[stage].code))
    imported = {name for module in own - {"npumake.api"} for name in graph.find_modules_directly_imported_by(module)}
    left_out = tuple(map(dotted, ("fleet", *STAGES[stage].never_runs)))
    assert {name for name in imported - own if name.startswith("npumake.") and not name.startswith(left_out)} == set()


@pytest.mark.parametrize(
    ("module", "stages"),
    [
        ("toolchains/native/codegen/generate", {"tune", "mxq"}),
        ("quantize/ranges", {"tune", "mxq", "measure", "export", "check", "eval"}),
        ("evaluate/compare", {"tune", "check", "eval"}),
        ("toolchains/qdq/writer", {"export"}),
        ("toolchains/cpu/toolchain", {"measure"}),
        ("toolchains/mobilint/hand_over", {"vendor"}),
        ("frontends/importer", {"import"}),
        ("frontends/pytorch/eager", set()),
    ],
)
def test_code_is_in_the_keys_of_no_other_stages(module, stages, inputs):
    assert module_at(module)
    assert {stage for stage, each in inputs.items() if module in each.code} <= stages


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_names_the_libraries_that_it_imports(stage, graph, inputs, distributions):
    modules = {name for each in inputs[stage].code for name in graph.find_modules_directly_imported_by(dotted(each))}
    used = {
        name.lower().replace("_", "-") for module in modules - {"npumake"} for name in distributions.get(module, [])
    }
    assert "numpy" in used
    keyed = {name for kind, name in inputs[stage].all_ingredients() if kind is IngredientKind.LIBRARY}
    assert used - WITHOUT_EFFECT - ADDED_WHEN_USED - keyed == set()


def test_every_setting_names_stages_that_exist():
    for declared in (*fields(Settings), *fields(Settings().body)):
        assert set() < set(declared.metadata["read_by"]) <= STAGES.keys(), declared.name


def test_a_setting_that_a_stage_is_not_given_is_an_error_and_not_a_default():
    given = Settings(device="gpu").for_stage("stats")
    assert (given.device, given.body.inputs, given.replaced(device="cpu").device) == ("gpu", [], "cpu")
    with pytest.raises(CompilerError, match="the setting scheme"):
        _ = given.scheme
    with pytest.raises(CompilerError, match="the setting float_decode"):
        _ = given.body.float_decode


def test_a_new_field_of_a_spec_is_in_its_key_or_is_refused():
    @dataclass(frozen=True)
    class NewSpec:
        level: object

    def derived(level):
        return KeyDeriver(Digests()).derive(NewSpec(level), Tools())

    assert derived(1).digest == derived(1).digest != derived(2).digest
    assert derived(2).ingredients == {Ingredient(IngredientKind.SETTING, "level"): "2"}
    with pytest.raises(TypeError):
        derived(Path("a file whose contents no key would have"))


def test_ingredients_keep_their_kinds_through_their_written_names(inputs):
    ingredients = {Ingredient(kind, "a name"): "1" for kind in IngredientKind}
    for each in inputs.values():
        ingredients |= each.all_ingredients()
    assert read_ingredients(by_name(ingredients)) == ingredients


@pytest.fixture(scope="module")
def distributions():
    return metadata.packages_distributions()


@pytest.mark.slow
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
