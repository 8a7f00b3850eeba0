"""A function that builds a PyTorch network, and the weights that fill it."""

import sys
from argparse import Namespace

import numpy as np
import pytest

from npumake import api
from npumake.config.settings import InputSetting
from npumake.errors import NpumakeError
from npumake.graph.session import Session

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

NET = """\
from torch import nn
from .sizes import WIDTH

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x).relu())

def build():
    return Net()
"""
STATE = {"first.weight": 2 * torch.eye(4), "first.bias": torch.ones(4)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "nets").mkdir()
    for name, text in {"__init__": "", "sizes": "WIDTH = 4", "small": NET}.items():
        (tmp_path / f"nets/{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def imported(factory="nets.small:build", **options):
    return api.import_model(factory, {"x": InputSetting([1, 4])}, None, 1, options)


def test_weights_come_from_safetensors_or_a_training_checkpoint(project):
    safetensors.save_file(STATE, "w.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{key}": value for key, value in STATE.items()}}, "w.ckpt")
    for factory, weights in (("nets.small:build", "w.safetensors"), ("nets/small.py:Net", "w.ckpt")):
        actual = Session(imported(factory, weights=weights)).run({"x": np.ones((1, 4), np.float32)})
        assert actual["output"].tolist() == [[6.0] * 4]
    assert "nets.small" not in sys.modules and not list(project.rglob("*.pyc"))


def test_weights_that_do_not_fit_are_all_named(project):
    safetensors.save_file({"first.weight": torch.eye(3), "head.bias": torch.ones(4)}, "w.safetensors")
    with pytest.raises(NpumakeError) as error:
        imported(weights="w.safetensors")
    assert str(error.value).splitlines()[1:4] == [
        "  1 missing: first.bias",
        "  1 unexpected: head.bias",
        "  1 of another shape: first.weight is [3, 3], not [4, 4]",
    ]


def test_cut_weights_and_pickled_objects_are_refused(project):
    safetensors.save_file(STATE, "w.safetensors")
    torch.save(STATE, "w.pt")
    for name in ("w.safetensors", "w.pt"):
        (project / name).write_bytes((project / name).read_bytes()[:-30])
        with pytest.raises(NpumakeError, match=f"{name}: is truncated"):
            imported(weights=name)
    torch.save({"state_dict": STATE, "args": Namespace()}, "w.pt")
    with pytest.raises(NpumakeError, match=r"w\.pt: holds the Python object argparse\.Namespace"):
        imported(weights="w.pt")


def test_a_fault_in_the_factory_is_shown_at_its_line(project):
    with pytest.raises(NpumakeError, match='has no function "biuld"\n  did you mean "build"'):
        imported("nets.small:biuld")
    (project / "nets/sizes.py").write_text("\nWIDTH = 4 // 0")
    with pytest.raises(NpumakeError, match=r"sizes\.py:2: ZeroDivisionError"):
        imported()
