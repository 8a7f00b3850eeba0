"""A change to the calibration samples runs only the new ones, and gives the statistics of a clean build."""

import re

import numpy as np
import pytest

from nets import small_cnn
from npumake import api
from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.fleet.keys.ingredients import PROVIDER, Ingredient, IngredientKind
from npumake.fleet.store.entries import Store
from npumake.fleet.store.shards import StoredShards
from npumake.graph.storage import load_graph
from npumake.quantize.calibrate.statistics import save_statistics

STATS = "build/net/stats.npz"


def add_samples(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names:
        shape = [each.dim_value for each in small_cnn().graph.input[0].type.tensor_type.shape.dim]
        np.save(folder / f"{name}.npy", np.random.default_rng([*name.encode()]).normal(size=shape).astype(np.float32))


@pytest.fixture
def calibrate(tmp_path, first_build):
    """Gives how many samples it ran, having compared the result with one from no shards."""
    graph = load_graph(first_build / "build/net/graph.onnx")
    add_samples(tmp_path / "calib", [f"m{n:02}" for n in range(100)])

    def run(hold_out=False, inputs=None):
        (tmp_path / "aside").mkdir(exist_ok=True)
        shards = StoredShards(Store(tmp_path / "store"), inputs or {}, tmp_path / "aside")
        for name, given in (("with", shards), ("without", None)):
            statistics = api.calibrate(graph, Settings(), Data((tmp_path / "calib",)), hold_out, 2, given)
            save_statistics(statistics, tmp_path / name)
        assert (tmp_path / "with").read_bytes() == (tmp_path / "without").read_bytes()
        count = shards.samples_run
        shards.commit({})
        return count

    return run


@pytest.mark.parametrize("hold_out", [False, True])
@pytest.mark.parametrize("pattern", ["m{}5x", "z{}", "a{}"])
def test_ten_more_samples_anywhere(calibrate, tmp_path, pattern, hold_out):
    assert calibrate(hold_out) == (90 if hold_out else 100)
    add_samples(tmp_path / "calib", map(pattern.format, range(10)))
    # A sample that moves into the held-out tenth takes its shard of 16 with it.
    assert calibrate(hold_out) in (range(9, 42) if hold_out else [10])


def test_samples_renamed_repeated_and_removed_and_shards_damaged(calibrate, tmp_path):
    calibrate()
    (tmp_path / "calib/m00.npy").rename(tmp_path / "calib/z.npy")
    (tmp_path / "calib/twin.npy").write_bytes((tmp_path / "calib/m50.npy").read_bytes())
    assert calibrate() == 1
    (tmp_path / "calib/m20.npy").unlink()
    assert calibrate() == 15
    for file in tmp_path.glob("store/shards/*/shard.npz"):
        file.write_bytes(file.read_bytes()[:-1] + b"x")
    assert calibrate() == 100
    assert calibrate(inputs={Ingredient(IngredientKind.STAGE, "import"): "another"}) == 100


@pytest.mark.slow
def test_a_build_says_what_it_ran_and_gc_frees_the_shards(built):
    built.manifest(evaluation={"data": "calib"})
    add_samples(built / "calib", ["000a", "zzz"])
    built.build("--until", "stats")
    add_samples(built / "calib", ["0"])
    assert re.search(r"0.npy was added; 1 of \d+ samples were run", built.build("--until", "stats")["stats"])
    clean = built.clone("clean")
    assert clean.build("--until", "stats")["stats"] == "it was not built before"
    assert built.read(STATS) == clean.read(STATS)
    built.run("gc", "--max-size", "0")
    assert not [*(built / ".npumake/shards").iterdir()] and built.stale("stats") == {}


def test_the_device_is_part_of_the_key(built):
    built.manifest(compile={"device": "gpu"})
    assert 'compile.device changed from "cpu" to "gpu"' in built.stale()["stats"]
    ingredients = next(step for step in built.plan().steps if step.stage.name == "stats").ingredients
    assert ingredients[PROVIDER].endswith('ExecutionProvider"')
