"""Real models through tritonclient, and the manual's own client."""

import re
import subprocess
import sys

import numpy as np
import pytest

import commands
import npumake
from npumake import api
from npumake.config.data import Data
from npumake.data.samples import Reader
from reference import MODELS, ROOT
from served import PROTOCOLS, Server, identical, infer

pytestmark = pytest.mark.slow


def build(name, file):
    """Gives samples that it was not calibrated on."""
    model = MODELS[name]
    settings = api.read_options(None, {"preprocessing": model.preprocessing}, None)
    mblt = api.parse(model.file, "aries-rb", None, {}, settings, 1)
    api.write_package(mblt, Data(model.calibration.sources, 8), settings, file, 1)
    reader = Reader(mblt.graph, settings)
    return [reader.prepare(each).tensors for each in reader.samples(Data((model.samples("eval"),), 11))[8:]]


def test_a_detector_with_nms(shared, tmp_path):
    file = tmp_path / "build/detector/aries-rb/model.mxq"
    samples = [*build("yolox_nano_416_nms", file), {"images": np.full((1, 3, 416, 416), 114, np.float32)}]
    expected = [*map(npumake.load(file).run, samples)]
    assert len({len(each["score"]) for each in expected}) > 2
    photo = sorted((shared / "data/coco/eval").iterdir())[0]
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/serving.md").read_text(), re.DOTALL)
    with Server(tmp_path / "build") as server:
        for protocol in PROTOCOLS:
            with server.client(protocol) as client:
                assert all(map(identical, (infer(client, "detector.aries-rb", each) for each in samples), expected))
        command = [sys.executable, "-c", script, server.addresses["grpc"], photo]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    local = commands.npumake("run", file, photo, "--min-score", 0.5, cwd=tmp_path)
    ours, theirs = (
        np.array(sorted(re.findall(r"(\d\.\d+) +class (\d+) +\((\d+), (\d+)\) to \((\d+), (\d+)\)", text)), float)
        for text in (local, printed)
    )
    assert len(ours) > 2
    np.testing.assert_array_equal(theirs[:, :2], ours[:, :2])
    np.testing.assert_allclose(theirs[:, 2:], ours[:, 2:], atol=1)


@pytest.mark.long
def test_distilbert_with_its_two_inputs(shared, tmp_path):
    samples = build("distilbert_sst2", tmp_path / "sst2.mxq")
    expected = [*map(npumake.load(tmp_path / "sst2.mxq").run, samples)]
    batch, whole = ({name: np.concatenate([e[name] for e in side]) for name in side[0]} for side in (samples, expected))
    assert len(batch) == 2
    with Server(tmp_path) as server:
        for protocol in PROTOCOLS:
            with server.client(protocol) as client:
                assert identical(infer(client, "sst2", samples[0]), expected[0])
                assert identical(infer(client, "sst2", batch), whole)
