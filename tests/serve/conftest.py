import shutil

import numpy as np
import pytest
from serve_models import MODELS

from harness import Built
from served import PROTOCOLS, Server


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    def draw(random, tensor):
        return random.normal(size=tensor.shape) if tensor.is_float else random.integers(0, 2, tensor.shape)

    folder = tmp_path_factory.mktemp("packages")
    return {name: Built(make(), folder / name, draw=draw, count=4) for name, make in MODELS.items()}


@pytest.fixture(scope="session")
def server(packages, tmp_path_factory):
    """With a small limit on messages, and one damaged package."""
    folder = tmp_path_factory.mktemp("served")
    for name, built in packages.items():
        shutil.copy(built.file, folder / f"{name}.mxq")
    (folder / "broken.mxq").write_bytes(packages["cnn"].file.read_bytes()[:-9])
    with Server(folder, "--max-message-mib", 1) as running:
        yield running
    assert "Traceback" not in running.printed, running.printed


@pytest.fixture(params=PROTOCOLS)
def client(server, request):
    with server.client(request.param) as connection:
        yield connection


@pytest.fixture
def image():
    return np.random.default_rng(5).normal(size=(1, 3, 16, 16)).astype(np.float32)
