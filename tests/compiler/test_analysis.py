"""The analysis blames the right layer for the right cause, and gives only advice that it has measured."""

import numpy as np
import pytest
import yaml

from harness import ALL_WIDE, Built, sqnr
from nets import Net, small_cnn
from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.document import flow_yaml, merged
from npumake.errors import collected_warnings
from npumake.evaluate.result import EvaluationResult


def saved(samples, folder):
    folder.mkdir(parents=True)
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number:02}.npz", **sample)
    return Data((folder,))


def louder(sample, gain):
    return {name: gain * array for name, array in sample.items()}


def noisiest(analysis):
    return max(analysis["layers"], key=lambda row: row["share"])


def evaluated(built, data):
    with collected_warnings():
        return api.evaluate(built.mblt, built.package, built.settings, Evaluation(data), 1)


@pytest.mark.slow
def test_the_worst_samples_are_named_without_their_folder(tmp_path):
    built = Built(small_cnn(), tmp_path)
    samples = [*built.unseen[:4], louder(built.unseen[4], 20)]
    saved(samples[:2], tmp_path / "data/cats")
    np.savez(tmp_path / "data/stack.npz", image=np.concatenate([each["image"] for each in samples[2:]]))
    result = evaluated(built, Data((tmp_path / "data",)))
    figures = [built.worst_db([each]) for each in samples]
    names = ["cats/00.npz", "cats/01.npz", "stack.npz[0]", "stack.npz[1]", "stack.npz[2]"]
    found = {each.name: each.sqnr_db for each in result.worst_samples}
    assert found == pytest.approx(dict(zip(names, figures, strict=True)), abs=0.05)
    assert [*found.values()] == sorted(found.values()) and next(iter(found)) == "stack.npz[2]"
    assert result.median_sqnr_db == pytest.approx(np.median(figures), abs=0.05)
    assert EvaluationResult.from_data(result.to_data()) == result


def test_one_clipped_sample_among_many_is_found_and_clipping_is_blamed(tmp_path):
    built = Built(small_cnn(), tmp_path)
    samples = [louder(each, 50 if number == 13 else 1) for number, each in enumerate(built.samples)]
    analysis = built.analysis(saved(samples, tmp_path / "eval"), samples=2)
    assert (analysis["samples"], analysis["evaluation"]["worst_samples"][0]["name"]) == (2, "13.npz")
    assert analysis["causes"]["clipping"] > 0.9
    assert noisiest(analysis)["cause"] == "clipping" and noisiest(analysis)["clipped_channels"]


def test_the_accumulated_noise_is_against_the_float_model(tmp_path):
    built = Built(small_cnn(), tmp_path, quantization=ALL_WIDE)
    loud = [louder(each, 50) for each in built.unseen]
    expected = sqnr(built.expected(loud)["logits"], built.actual(loud)["logits"])
    assert expected < 30
    analysis = built.analysis(saved(loud, tmp_path / "eval"))
    assert analysis["layers"][-1]["accumulated_sqnr_db"] == pytest.approx(expected, abs=0.05)


def test_a_table_is_told_from_its_layer_s_weights_and_the_boundary_moves_past_it(tmp_path):
    """A table covers only the arguments that calibration saw, and on these others its error is its own."""
    net = Net()
    x = net.Conv(net.input("x", [1, 2, 8, 8]), np.array([1, -1], np.float32).reshape(1, 2, 1, 1), name="difference")
    model = net.model(net.conv(net.Sin(x, name="wave", out="waved"), 1, 8, out="y"))

    def alike(random, tensor):
        return random.uniform(-20, 20, (1, 1, 8, 8)) + random.uniform(-1, 1, tensor.shape)

    built = Built(model, tmp_path, draw=alike)
    unalike = [{"x": np.random.default_rng(n).uniform(-15, 15, (1, 2, 8, 8)).astype(np.float32)} for n in range(4)]
    analysis = built.analysis(saved(unalike, tmp_path / "eval"), trials=6)
    assert [noisiest(analysis)[key] for key in ("name", "cause", "table")] == ["wave", "table", "Sin"]
    best = analysis["advice"][0]
    assert best["compile"] == {"body": {"inputs": ["waved"]}}
    after = Built(model, tmp_path / "after", draw=alike, **best["compile"])
    assert after.worst_db(unalike) - built.worst_db(unalike) == pytest.approx(best["gain_db"], abs=0.05)
    assert best["gain_db"] > 20


def test_coarse_weights_are_blamed_and_every_piece_of_advice_gives_its_gain(tmp_path):
    own = [{"match": "image", "activation_bits": 16}]
    given = {"quantization": {"weight_bits": 4, "mixed_precision": False, "overrides": own}}
    built = Built(small_cnn(), tmp_path / "before", **given)
    data = saved(built.unseen, tmp_path / "eval")
    analysis = built.analysis(data, trials=6, samples=3)
    assert noisiest(analysis)["cause"] == "weights"
    assert len(analysis["advice"]) > 1
    for number, advice in enumerate(analysis["advice"]):
        pasted = yaml.safe_load(flow_yaml(advice["compile"]))
        assert pasted == {"quantization": yaml.safe_load(advice["setting"])}
        after = Built(small_cnn(), tmp_path / str(number), **merged(given, pasted))
        assert after.worst_db() - built.worst_db() == pytest.approx(advice["gain_db"], abs=0.05)
        assert (advice["after"]["cycles"], advice["after"]["samples"]) == (after.package.figures.cycles, 6)
    assert {each["after"]["samples"] for each in built.analysis(data, trials=2, samples=3, quick=True)["advice"]} == {3}


def test_what_gains_nothing_is_no_advice(tmp_path):
    net = Net()
    built = Built(net.model(net.conv(net.input("x", [1, 4, 8, 8]), 4, 4, out="y")), tmp_path)
    analysis = built.analysis(saved([louder(each, 1e6) for each in built.unseen], tmp_path / "eval"), trials=6)
    assert analysis["advice"] == []
    assert analysis["tried_in_vain"] and all(abs(each["gain_db"]) < 0.5 for each in analysis["tried_in_vain"])
