"""What the sketch of a model's outputs shows, and when drift is a regression."""

import json

import numpy as np
import onnx
import pytest

from fake_fleets import Fleet, compared
from nets import Net, write_samples
from npumake import api
from npumake.config.data import Data
from npumake.data.samples import Sample
from npumake.evaluate.sketch import Sketcher
from npumake.regression.baseline import read_baseline, write_baseline
from npumake.regression.drift import largest_drift

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(0, 3, (12, 1, 1000))
PROBABILITIES = np.exp(LOGITS) / np.exp(LOGITS).sum(-1, keepdims=True)
DETECTIONS = np.concatenate(
    [RANDOM.uniform(0, 640, (12, 1, 4, 500)), np.exp(RANDOM.normal(-9, 2, (12, 1, 80, 500)))], 2
)


@pytest.fixture
def sketch(tmp_path):
    def sketch(outputs, samples=slice(None), name="y"):
        net, files = Net(), sorted(write_samples(tmp_path / "data").iterdir())[samples]
        x = net.input("x", outputs.shape[1:], outputs.dtype)
        onnx.save(net.model(net.Neg(x, out=name)), tmp_path / "net.onnx")
        graph = api.import_model(tmp_path / "net.onnx", {}, None, 1)
        sketcher = Sketcher(graph, Data((tmp_path / "data",)), [*map(Sample, files)])
        return sketcher.figures([sketcher.of_sample(n, {name: each}) for n, each in enumerate(outputs[samples])])

    return sketch


def severity(before, now):
    """The drift, in per cent of a whole tensor or what a channel's counts for."""
    drift = largest_drift(before, now)
    return drift.percent / drift.leeway


@pytest.mark.parametrize("outputs", [LOGITS, PROBABILITIES, DETECTIONS], ids=["logits", "probabilities", "detections"])
def test_two_swapped_classes_show_and_rounding_does_not(sketch, outputs):
    """Also on fewer samples, and under another name."""
    outputs, swapped = outputs.astype(np.float32), outputs.astype(np.float32)
    swapped[:, :, [20, 70]] = swapped[:, :, [70, 20]]
    before, rounded = sketch(outputs), outputs * RANDOM.normal(1, 1e-3, outputs.shape).astype(np.float32)
    assert severity(before, sketch(swapped, slice(2, None), "z")) > 2
    assert severity(before, sketch(rounded, slice(2, None), "z")) < 0.2
    assert len(json.dumps(before)) < 3200


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 1, 3, 2)], ids=["channels first", "channels last"])
def test_a_swap_of_two_classes_that_score_next_to_nothing_shows(sketch, order):
    outputs = DETECTIONS.astype(np.float32)
    outputs[:, :, [20, 70]] *= 1e-2
    swapped = outputs.copy()
    swapped[:, :, [20, 70]] = outputs[:, :, [70, 20]]
    drift = largest_drift(sketch(outputs.transpose(order)), sketch(swapped.transpose(order)))
    assert drift.is_of_a_channel and drift.percent > 50


@pytest.mark.parametrize("samples", [1, 3, 8])
@pytest.mark.parametrize("outputs", [LOGITS, PROBABILITIES, DETECTIONS], ids=["logits", "probabilities", "detections"])
def test_noise_in_every_channel_is_not_taken_for_a_change_in_one(sketch, outputs, samples):
    noisy = outputs * np.random.default_rng(samples).normal(1, 0.01, outputs.shape)
    assert severity(*(sketch(each.astype(np.float32), slice(samples)) for each in (outputs, noisy))) < 2


def test_drift_estimates_the_change(sketch):
    logits, classes = LOGITS.astype(np.float32), RANDOM.integers(0, 21, (12, 1, 40, 40))
    assert largest_drift(sketch(logits), sketch(logits * np.float32(0.9))).percent == pytest.approx(10, rel=0.01)
    changed = np.where(RANDOM.random(classes.shape) < 0.1, classes + 1, classes)
    assert largest_drift(sketch(classes), sketch(changed)).percent == pytest.approx(10, rel=0.5)
    assert largest_drift(sketch(logits, slice(6)), sketch(logits, slice(6, None))) is None


@pytest.mark.parametrize(
    ("accuracy", "is_labelled", "outcome"),
    [(None, True, "worse"), (90, False, "worse"), (89, True, "worse"), (89.6, True, "changed"), (95, True, "improved")],
)
def test_drift_is_a_regression_unless_labels_show_no_loss(sketch, tmp_path, accuracy, is_labelled, outcome):
    logits = LOGITS.astype(np.float32)
    before = Fleet().change(sketch=sketch(logits), is_labelled=is_labelled, values={"accuracy": accuracy and 90})
    write_baseline(tmp_path / "baseline.json", before.snapshot)
    assert read_baseline(tmp_path / "baseline.json").results == before.results
    now = Fleet().change(sketch=sketch(-logits), is_labelled=is_labelled, values={"accuracy": accuracy}, differ=["mxq"])
    (verdict,) = compared(before, now).verdicts
    assert verdict.outcome == outcome and any("drifted by 200%" in each.text for each in verdict.findings)
