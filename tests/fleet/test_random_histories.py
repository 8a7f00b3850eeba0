"""After any sequence of edits, kills and damage, a build gives the bytes of a clean one."""

import os
import random
import shutil
import signal

import numpy as np
import pytest
from projects import model_bytes, wait_for

ROUNDS = 4


def replace_model(project, keys, chance):
    (project / "net.onnx").write_bytes(model_bytes(chance.randrange(3)))
    os.utime(project / "net.onnx", (0, 0))


def edit_sample(project, keys, chance):
    sample = np.random.default_rng(chance.randrange(100)).normal(size=(1, 3, 16, 16)).astype(np.float32)
    np.save(project / f"calib/{chance.randrange(14):03}.npy", sample)


def remove_sample(project, keys, chance):
    chance.choice(sorted((project / "calib").iterdir())).unlink()


def change_setting(project, keys, chance):
    keys["compile"] = {
        "quantization": {"range": chance.choice(["mse", "minmax"]), "weight_bits": chance.choice([8, 4])}
    }


def change_targets(project, keys, chance):
    keys["targets"] = chance.sample(["aries-rb", "regulus-ra"], chance.randint(1, 2))


def damage_file(project, keys, chance):
    used = sorted(
        {link.resolve().parent for link in (project / "build").rglob("*") if link.is_symlink() and link.exists()}
    )
    for entry in chance.sample(used, min(len(used), 2)):
        data = bytearray((file := chance.choice(sorted(entry.iterdir()))).read_bytes() or b" ")
        data[chance.randrange(len(data))] ^= 1
        file.write_bytes(chance.choice([data, data[: len(data) // 2]]))


def lose_folder(project, keys, chance):
    shutil.rmtree(
        project / chance.choice(["build", ".snakemake", ".npumake/mxq", ".npumake/stats"]), ignore_errors=True
    )


def collect_garbage(project, keys, chance):
    project.run("gc", "--max-size", 0)


EDITS = [replace_model, edit_sample, remove_sample, change_setting, change_targets]
ACCIDENTS = [damage_file, damage_file, lose_folder, collect_garbage]


def kill_a_build(project, steps):
    """Once so many steps have started. Its jobs are on their own for a moment, as the next build begins."""
    earlier = set((project / ".snakemake/npumake").glob("*/started/*"))

    def started():
        try:
            return len(set((project / ".snakemake/npumake").glob("*/started/*")) - earlier)
        except FileNotFoundError:
            return 0

    with project.building() as build:
        wait_for(lambda: started() >= steps or build.poll() is not None)
        build.send_signal(signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
def test_the_incremental_result_equals_a_clean_build(built, seed):
    chance, keys = random.Random(seed), {}
    for _ in range(ROUNDS):
        for event in [*chance.sample(EDITS, 2), chance.choice(ACCIDENTS)]:
            event(built, keys, chance)
        built.manifest(**keys)
        if chance.random() < 0.6:
            kill_a_build(built, chance.randint(1, 4))
        else:
            built.build("--until", chance.choice(["stats", "mxq", "eval"]))
    damage_file(built, keys, chance)
    built.build()
    clean = built.clone("clean")
    clean.build("--cores", 1)
    assert len(clean.published()) >= 6
    assert built.published() == clean.published()
