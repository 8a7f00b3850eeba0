"""The example fleet's estimated cycles. After a change that is meant to move them, write the new counts here."""

import shutil

import pytest

from commands import npumake
from npumake.config.resources import ROOT
from npumake.package.mxq import load_mxq

GOLDEN = {
    "digits": {"aries-rb": 1382, "regulus-rb": 1903, "regulus-ra": 1903},
    "resnet18": {"aries-rb": 659_868, "regulus-rb": 1_262_245, "regulus-ra": 1_383_240},
    "minilm": {"aries-rb": 477_423, "regulus-rb": 1_661_633, "regulus-ra": 2_916_037},
}
LEEWAY = 0.01
"""Another CPU's floats differ in their last bits, which can tip a tensor between 8 and 16 bits."""


@pytest.mark.parametrize(
    "model", ["digits", *(pytest.param(n, marks=pytest.mark.slow) for n in ("resnet18", "minilm"))]
)
def test_the_cycles_are_the_golden_ones(model, tmp_path):
    for name in ("configs", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    npumake("build", f"configs/models/{model}.yaml", "--until", "mxq", cwd=tmp_path)
    packages = {file.parent.name: load_mxq(file) for file in tmp_path.glob("build/*/*/model.mxq")}
    real = {name for name, each in packages.items() if each.deployed_files}
    assert real == ({"cpu-int8", "ethos-u55-128"} if model == "digits" else set())
    cycles = {name: each.figures.cycles for name, each in packages.items() if name not in real}
    assert cycles == pytest.approx(GOLDEN[model], rel=LEEWAY)
